#include "gateway/lifecycle/options.h"

#include "gateway/lifecycle/rules.h"
#include "lib/text.h"

#define MAX_TIMEOUT_S INT32_MAX
#define MAX_METADATA_BYTES (16 << 10)
#define MAX_ENV_BYTES (128 << 10)
#define LOWER_OR_DIGIT "abcdefghijklmnopqrstuvwxyz0123456789"
#define IN(kind) (1u << (kind))

typedef int field_fn(const char *field, json_t *value, struct options *options, struct error *err);

bool option_is_idle(const json_t *value)
{
	return !json_is_true(value) && !json_is_number(value) && !json_string_length(value) &&
	       !json_array_size(value) && !json_object_size(value);
}

int option_refuse(const char *parent, const char *field, const char *hint, struct error *err)
{
	char shown[80];

	text_escape(shown, sizeof(shown), span_from(field));
	return error_msg(err, ENOSYS, "the option %s%s is not supported%s%s", parent, shown,
			 hint ? ": " : "", hint ?: "");
}

static bool is_object_name(struct span name)
{
	if (name.len == 0 || name.len >= OBJECT_NAME_SIZE)
		return false;
	for (size_t i = 0; i < name.len; i++) {
		bool at_edge = i == 0 || i == name.len - 1 || name.ptr[i - 1] == '.' ||
			       name.ptr[i + 1] == '.';

		if (!strchr(at_edge ? LOWER_OR_DIGIT : LOWER_OR_DIGIT "-.", name.ptr[i]))
			return false;
	}
	return true;
}

int template_id_parse(const char *text, char name[OBJECT_NAME_SIZE], struct error *err)
{
	size_t len = strcspn(text, ":");

	if (!is_object_name(SPAN(text, len)))
		return error_msg(err, EINVAL,
				 "must be a name of lower-case letters, digits, hyphens and dots");
	if (text[len] && !text_equal(text + len, SNAPSHOT_TAG))
		return error_msg(err, ENOSYS, "tags other than " SNAPSHOT_TAG " are not supported");
	text_print(name, OBJECT_NAME_SIZE, "%.*s", (int)len, text);
	return text[len] != '\0';
}

static int take_name(const char *field, json_t *value, struct options *options, struct error *err)
{
	int r = template_id_parse(json_string_value(value) ?: "", options->name, err);

	options->names_snapshot = r > 0;
	return r < 0 ? error_wrap(err, r, "%s", field) : 0;
}

static int check_range(const char *field, const json_t *value, json_int_t least, json_int_t most,
		       struct error *err)
{
	if (json_is_integer(value) && json_integer_value(value) >= least &&
	    json_integer_value(value) <= most)
		return 0;
	return error_msg(err, EINVAL, "%s: must be a whole number from %lld to %lld", field, least,
			 most);
}

static int take_timeout(const char *field, json_t *value, struct options *options,
			struct error *err)
{
	int r = check_range(field, value, 0, MAX_TIMEOUT_S, err);

	if (r == 0)
		options->timeout_ms = json_integer_value(value) * 1000;
	return r;
}

static int take_count(const char *field, json_t *value, struct options *options, struct error *err)
{
	int r = check_range(field, value, 1, MAX_FORKS, err);

	if (r == 0)
		options->count = json_integer_value(value);
	return r;
}

static int check_flag(const char *field, json_t *value, UNUSED struct options *options,
		      struct error *err)
{
	return json_is_boolean(value) ? 0
				      : error_msg(err, EINVAL, "%s: must be true or false", field);
}

static int take_auto_pause(const char *field, json_t *value, struct options *options,
			   struct error *err)
{
	options->auto_pause = json_is_true(value);
	return check_flag(field, value, options, err);
}

static int check_texts(const char *field, json_t *map, size_t most, struct error *err)
{
	bool valid = json_is_object(map);
	const json_t *value;
	const char *key;
	size_t size = 0;

	json_object_foreach(map, key, value) {
		const char *text = json_string_value(value);

		valid &= text && strlen(text) == json_string_length(value);
		size += strlen(key) + json_string_length(value) + 2;
	}
	if (!valid)
		return error_msg(err, EINVAL, "%s: must be an object whose values are text", field);
	return size > most ? error_msg(err, EINVAL, "%s: has more than %zu bytes", field, most) : 0;
}

static int take_metadata(const char *field, json_t *value, struct options *options,
			 struct error *err)
{
	options->metadata = json_object_size(value) ? value : NULL;
	return check_texts(field, value, MAX_METADATA_BYTES, err);
}

static int take_env(const char *field, json_t *value, struct options *options, struct error *err)
{
	const json_t *text;
	const char *name;

	json_object_foreach(value, name, text)
		if (!*name || strchr(name, '='))
			return error_msg(err, EINVAL, "%s: a name is empty or has a = in it",
					 field);
	options->env = json_object_size(value) ? value : NULL;
	return check_texts(field, value, MAX_ENV_BYTES, err);
}

static int demand_memory(const char *field, json_t *value, struct options *options,
			 struct error *err)
{
	if (json_is_false(value))
		return option_refuse("", field, "memory is always kept and restored", err);
	return check_flag(field, value, options, err);
}

static int refuse_auto_resume(const char *field, json_t *value, UNUSED struct options *options,
			      struct error *err)
{
	if (option_is_idle(value) || json_is_false(json_at(value, "enabled")))
		return 0;
	return option_refuse("", field, "connect resumes, and a profile's `sleep` wakes on traffic",
			     err);
}

static int refuse_size(const char *field, UNUSED json_t *value, UNUSED struct options *options,
		       struct error *err)
{
	return option_refuse("", field, "the template's resources set the size", err);
}

static int leave_to_rules(UNUSED const char *field, UNUSED json_t *value,
			  UNUSED struct options *options, UNUSED struct error *err)
{
	return 0;
}

static const struct {
	const char *name;
	unsigned calls;
	field_fn *take;
} fields[] = {
	{ "templateID", IN(CALL_CREATE), take_name },
	{ "name", IN(CALL_SNAPSHOT), take_name },
	{ "timeout", IN(CALL_CREATE) | IN(CALL_CONNECT) | IN(CALL_TIMEOUT) | IN(CALL_FORK),
	  take_timeout },
	{ "duration", IN(CALL_REFRESH), take_timeout },
	{ "count", IN(CALL_FORK), take_count },
	{ "metadata", IN(CALL_CREATE), take_metadata },
	{ "envVars", IN(CALL_CREATE), take_env },
	{ "autoPause", IN(CALL_CREATE), take_auto_pause },
	{ "autoPauseMemory", IN(CALL_CREATE), demand_memory },
	{ "memory", IN(CALL_CONNECT) | IN(CALL_PAUSE) | IN(CALL_SNAPSHOT), demand_memory },
	{ "autoResume", IN(CALL_CREATE), refuse_auto_resume },
	{ "cpuCount", IN(CALL_CREATE) | IN(CALL_CONNECT), refuse_size },
	{ "memoryMB", IN(CALL_CREATE) | IN(CALL_CONNECT), refuse_size },
	/* Every call needs a credential, whatever this says. */
	{ "secure", IN(CALL_CREATE), check_flag },
	{ "network", IN(CALL_CREATE), leave_to_rules },
	{ "allow_internet_access", IN(CALL_CREATE), leave_to_rules },
};

static int take_field(enum call_kind kind, const char *field, json_t *value,
		      struct options *options, struct error *err)
{
	if (json_is_null(value))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (text_equal(field, fields[i].name) && (fields[i].calls & IN(kind)))
			return fields[i].take(field, value, options, err);
	/* For a field that we do not know, false may be the restriction. */
	if (option_is_idle(value) && (!json_is_false(value) || text_equal(field, "autoPause") ||
				      text_equal(field, "requireHealthyGuest")))
		return 0;
	return option_refuse("", field, NULL, err);
}

int options_parse(enum call_kind kind, json_t *body, struct options *options, struct error *err)
{
	const char *field;
	json_t *value;
	int r;

	options->count = 1;
	if (kind == CALL_NETWORK)
		return rules_parse(body, NULL, "", &options->rules, err);
	json_object_foreach(body, field, value)
		if ((r = take_field(kind, field, value, options, err)) < 0)
			return r;
	if (kind == CALL_TIMEOUT && !json_is_integer(json_at(body, "timeout")))
		return error_msg(err, EINVAL, "timeout: is required");
	if (kind != CALL_CREATE)
		return 0;
	if (!*options->name)
		return error_msg(
			err, EINVAL,
			"templateID: is required, and names a SandboxWarmPool or a snapshot");
	r = rules_parse(json_at(body, "network"), json_at(body, "allow_internet_access"),
			"network.", &options->rules, err);
	if (r == 0 && rules_are_empty(options->rules))
		json_decref(take_ptr(&options->rules));
	return r;
}

void options_done(struct options *options)
{
	json_decref(take_ptr(&options->rules));
}
