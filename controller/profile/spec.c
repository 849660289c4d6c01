#include "controller/profile/spec.h"

#include "lib/duration.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/plan.h"
#include "lib/text.h"

#define MAX_HOURS 87600
#define MIN_PIDS 8
#define MAX_PIDS 4194304
#define MAX_PORT_ENTRIES 64
#define MAX_NAME_LENGTH 63
#define MAX_DISK_IMAGES 16
#define MAX_ARGUMENTS 64
#define MAX_ARGUMENT_LENGTH 4096
#define DEFAULT_HOOK_TIMEOUT_S 30
/* The selector is matched against every pod of its namespace. */
#define MAX_SELECTOR_SIZE 512

const char *limit_field(enum limit limit)
{
	static const char *const fields[N_LIMITS] = {
		[LIMIT_LIFETIME] = "lifetime.max",
		[LIMIT_COMMAND] = "commandTimeout",
		[LIMIT_PIDS] = "quotas.pids",
		[LIMIT_DISK] = "quotas.disk",
	};

	return fields[limit];
}

static int parse_seconds(const json_t *value, int64_t *ret, struct error *err)
{
	int64_t seconds;

	if (duration_parse(json_string_value(value) ?: "", &seconds) < 0 || seconds < 1 ||
	    seconds > MAX_HOURS * INT64_C(3600))
		return error_msg(err, EINVAL, "must be a duration from 1s to %dh, such as 1h30m",
				 MAX_HOURS);
	*ret = seconds;
	return 0;
}

static int parse_pids(const json_t *value, int64_t *ret, struct error *err)
{
	json_int_t pids = json_integer_value(value);

	if (pids < MIN_PIDS || pids > MAX_PIDS)
		return error_msg(err, EINVAL, "must be from %d to %d", MIN_PIDS, MAX_PIDS);
	*ret = pids;
	return 0;
}

static int parse_disk(const json_t *value, int64_t *ret, struct error *err)
{
	uint64_t bytes;

	if (kube_quantity(value, 1, &bytes) < 0 || bytes >> 20 < PLAN_MIN_DISK_MIB ||
	    bytes >> 20 > PLAN_MAX_DISK_MIB)
		return error_msg(err, EINVAL, "must be from %dMi to 1Ti", PLAN_MIN_DISK_MIB);
	*ret = (int64_t)(bytes >> 20);
	return 0;
}

int limit_parse(enum limit limit, const json_t *value, int64_t *ret, struct error *err)
{
	if (limit == LIMIT_PIDS)
		return parse_pids(value, ret, err);
	return limit == LIMIT_DISK ? parse_disk(value, ret, err) : parse_seconds(value, ret, err);
}

void limit_format(enum limit limit, int64_t value, char out[LIMIT_TEXT_SIZE])
{
	if (limit == LIMIT_PIDS || limit == LIMIT_DISK)
		text_print(out, LIMIT_TEXT_SIZE, "%jd%s", (intmax_t)value,
			   limit == LIMIT_DISK ? "Mi" : "");
	else
		duration_format(out, value);
}

/* A field that this version does not know may be a limit, and so cannot be ignored. */
static int check_fields(const json_t *spec, struct error *err)
{
	const struct {
		const char *name, *const *keys;
	} sections[] = {
		{ "podSelector", JSON_KEYS("matchLabels", "matchExpressions") },
		{ "lifetime", JSON_KEYS("max", "warning") },
		{ "quotas", JSON_KEYS("pids", "disk") },
		{ "inbound", JSON_KEYS("ports") },
		{ "replacement", JSON_KEYS("onFailure", "onTemplateChange") },
		{ "save", JSON_KEYS("onSuspend", "onEviction", "beforeExpiry") },
		{ "sleep", JSON_KEYS("after") },
		{ "afterRestore", JSON_KEYS("command", "container", "timeout") },
		{ "diskImages", JSON_KEYS("volumes") },
	};
	int r = json_check_keys(spec,
				JSON_KEYS("podSelector", "lifetime", "commandTimeout", "quotas",
					  "inbound", "replacement", "save", "sleep", "afterRestore",
					  "diskImages"),
				err);

	if (r < 0)
		return error_wrap(err, r, "spec");
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		const json_t *section = json_at(spec, sections[i].name);

		if (section && (r = json_check_keys(section, sections[i].keys, err)) < 0)
			return error_wrap(err, r, "spec.%s", sections[i].name);
	}
	return 0;
}

static int compile_selector(json_t *selector, json_t *compiled, struct error *err)
{
	if (!selector)
		return error_msg(err, EINVAL,
				 "spec.podSelector: is required; {} selects every pod");
	if (kube_selector_check(selector, err) < 0)
		return error_wrap(err, EINVAL, "spec.podSelector");
	if (kube_selector_size(selector) > MAX_SELECTOR_SIZE)
		return error_msg(err, E2BIG,
				 "spec.podSelector: has %zu labels and values, and the limit is %d",
				 kube_selector_size(selector), MAX_SELECTOR_SIZE);
	return json_object_set(compiled, "podSelector", selector) < 0 ? error_oom(err) : 0;
}

static int compile_seconds(const json_t *value, const char *field, json_t *compiled,
			   const char *key, struct error *err)
{
	int64_t seconds;

	if (!value)
		return 0;
	if (parse_seconds(value, &seconds, err) < 0)
		return error_wrap(err, EINVAL, "spec.%s", field);
	return json_object_set_new(compiled, key, json_integer(seconds)) < 0 ? error_oom(err) : 0;
}

static int compile_limits(const json_t *spec, json_t *compiled, struct error *err)
{
	const json_t *given[N_LIMITS] = {
		[LIMIT_LIFETIME] = json_at(spec, "lifetime", "max"),
		[LIMIT_COMMAND] = json_at(spec, "commandTimeout"),
		[LIMIT_PIDS] = json_at(spec, "quotas", "pids"),
		[LIMIT_DISK] = json_at(spec, "quotas", "disk"),
	};
	int64_t value;

	for (enum limit limit = 0; limit < N_LIMITS; limit++) {
		if (!given[limit])
			continue;
		if (limit_parse(limit, given[limit], &value, err) < 0)
			return error_wrap(err, EINVAL, "spec.%s", limit_field(limit));
		if (json_object_set_new(compiled, limit_field(limit), json_integer(value)) < 0)
			return error_oom(err);
	}
	return compile_seconds(json_at(spec, "lifetime", "warning"), "lifetime.warning", compiled,
			       "warning", err);
}

static int compile_port(const json_t *entry, json_t *compiled, struct error *err)
{
	const char *protocol = json_at(entry, "protocol") ? json_text(entry, "protocol") : "TCP";
	const char *key = text_equal(protocol, "UDP") ? "udp" : "tcp";
	json_int_t first = json_int(entry, "port");
	json_int_t last = json_at(entry, "endPort") ? json_int(entry, "endPort") : first;
	int r = json_check_keys(entry, JSON_KEYS("port", "endPort", "protocol"), err);

	if (r < 0)
		return r;
	if (!text_equal(protocol, "TCP") && !text_equal(protocol, "UDP"))
		return error_msg(err, EINVAL, "protocol must be TCP or UDP");
	if (first < 1 || last < first || last > UINT16_MAX)
		return error_msg(err, EINVAL,
				 "port and endPort must be from 1 to 65535, and in that order");
	if (!json_at(compiled, key))
		json_object_set_new(compiled, key, json_array());
	if (json_array_append_new(json_at(compiled, key), json_pack("[II]", first, last)) < 0)
		return error_oom(err);
	return 0;
}

static int compile_ports(const json_t *ports, json_t *compiled, struct error *err)
{
	const json_t *entry;
	size_t i;
	int r;

	if (ports && (!json_is_array(ports) || json_array_size(ports) > MAX_PORT_ENTRIES))
		return error_msg(err, EINVAL, "spec.inbound.ports: must be a list of at most %d",
				 MAX_PORT_ENTRIES);
	json_array_foreach(ports, i, entry)
		if ((r = compile_port(entry, compiled, err)) < 0)
			return error_wrap(err, r, "spec.inbound.ports[%zu]", i);
	return 0;
}

static int compile_switches(const json_t *spec, const char *section, json_t *compiled,
			    struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(json_at(spec, section), key, value) {
		if (!json_is_boolean(value))
			return error_msg(err, EINVAL, "spec.%s.%s: must be true or false", section,
					 key);
		if (json_object_set(compiled, key, value) < 0)
			return error_oom(err);
	}
	return 0;
}

/* In characters, as the API server counts. */
static bool is_text(const json_t *value, size_t max_length)
{
	const char *text = json_string_value(value);
	size_t length = 0;

	if (!text || strlen(text) != json_string_length(value))
		return false;
	for (; *text; text++)
		length += (*text & 0xc0) != 0x80;
	return length <= max_length;
}

static bool is_text_list(const json_t *list, size_t max_items, size_t max_length)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (!is_text(item, max_length))
			return false;
	return json_is_array(list) && json_array_size(list) <= max_items;
}

static int compile_after_restore(const json_t *hook, json_t *compiled, struct error *err)
{
	json_t *command = json_at(hook, "command"), *container = json_at(hook, "container");

	if (!hook)
		return 0;
	if (!is_text_list(command, MAX_ARGUMENTS, MAX_ARGUMENT_LENGTH) || !json_array_size(command))
		return error_msg(err, EINVAL,
				 "spec.afterRestore.command: must be 1 to %d strings of at most %d "
				 "characters, with no NUL",
				 MAX_ARGUMENTS, MAX_ARGUMENT_LENGTH);
	if (container && (!is_text(container, MAX_NAME_LENGTH) || !json_string_length(container)))
		return error_msg(err, EINVAL,
				 "spec.afterRestore.container: must be a container's name");
	if (json_object_set_new(compiled, "afterRestore",
				json_pack("{sO sO* si}", "command", command, "container", container,
					  "timeoutSeconds", DEFAULT_HOOK_TIMEOUT_S)) < 0)
		return error_oom(err);
	return compile_seconds(json_at(hook, "timeout"), "afterRestore.timeout",
			       json_at(compiled, "afterRestore"), "timeoutSeconds", err);
}

static int compile_disk_images(json_t *volumes, json_t *compiled, struct error *err)
{
	if (!volumes)
		return 0;
	if (!is_text_list(volumes, MAX_DISK_IMAGES, MAX_NAME_LENGTH))
		return error_msg(err, EINVAL,
				 "spec.diskImages.volumes: must be a list of at most %d names",
				 MAX_DISK_IMAGES);
	return json_object_set(compiled, "diskImages", volumes) < 0 ? error_oom(err) : 0;
}

int spec_compile(const json_t *spec, json_t **ret, struct error *err)
{
	auto_json json_t *compiled = json_object();
	int r;

	if (!compiled)
		return error_oom(err);
	if ((r = check_fields(spec, err)) < 0 ||
	    (r = compile_selector(json_at(spec, "podSelector"), compiled, err)) < 0 ||
	    (r = compile_limits(spec, compiled, err)) < 0 ||
	    (r = compile_ports(json_at(spec, "inbound", "ports"), compiled, err)) < 0 ||
	    (r = compile_switches(spec, "replacement", compiled, err)) < 0 ||
	    (r = compile_switches(spec, "save", compiled, err)) < 0 ||
	    (r = compile_seconds(json_at(spec, "sleep", "after"), "sleep.after", compiled, "sleep",
				 err)) < 0 ||
	    (r = compile_after_restore(json_at(spec, "afterRestore"), compiled, err)) < 0 ||
	    (r = compile_disk_images(json_at(spec, "diskImages", "volumes"), compiled, err)) < 0)
		return r;
	*ret = take_ptr(&compiled);
	return 0;
}
