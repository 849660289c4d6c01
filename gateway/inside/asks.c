#include "gateway/inside/asks.h"

#include "lib/base64.h"
#include "lib/text.h"

#include <ctype.h>
#include <signal.h>

#define METADATA_HEADER "X-Metadata-"
/* What fits in an inode's block of attributes, and in an attribute's name. */
#define MAX_METADATA 4096
#define MAX_ATTRIBUTE_NAME 255
#define MAX_SIGNAL 64

/* In this form of JSON, null is as good as nothing. */
static json_t *given(json_t *value)
{
	return json_is_null(value) ? NULL : value;
}

/* Takes the value. */
static int set(json_t *fields, const char *name, json_t *value, struct error *err)
{
	return json_object_set_new(fields, name, value) < 0 ? error_oom(err) : 0;
}

static int copy_optional_text(const json_t *message, const char *from, json_t *fields,
			      const char *to, struct error *err)
{
	json_t *value = given(json_at(message, from));

	if (value && !json_is_string(value))
		return error_msg(err, EINVAL, "\"%s\" must be a string", from);
	return json_string_length(value) ? set(fields, to, json_incref(value), err) : 0;
}

static int copy_text(const json_t *message, const char *from, json_t *fields, const char *to,
		     struct error *err)
{
	if (text_empty(json_text(message, from)))
		return error_msg(err, EINVAL, "\"%s\" must be a string that is not empty", from);
	return copy_optional_text(message, from, fields, to, err);
}

/* A number may also be written as a string. */
static int copy_number(const json_t *message, const char *from, uint64_t max, json_t *fields,
		       const char *to, struct error *err)
{
	json_t *value = given(json_at(message, from));
	uint64_t number = json_integer_value(value);
	bool valid = json_is_string(value)
			     ? text_to_uint(span_from(json_string_value(value)), max, &number) == 0
			     : !value || (json_is_integer(value) && number <= max);

	if (!valid)
		return error_msg(err, EINVAL, "\"%s\" must be a whole number up to %llu", from,
				 (unsigned long long)max);
	return set(fields, to, json_integer((json_int_t)number), err);
}

static int copy_size(const json_t *message, json_t *fields, struct error *err)
{
	const json_t *size = json_at(message, "pty", "size");

	return copy_number(size, "rows", UINT16_MAX, fields, "rows", err)
		       ?: copy_number(size, "cols", UINT16_MAX, fields, "columns", err);
}

static int copy_command(const json_t *process, json_t *fields, struct error *err)
{
	json_t *args = given(json_at(process, "args")), *argv, *arg;
	size_t i;

	if (text_empty(json_text(process, "cmd")))
		return error_msg(err, EINVAL, "\"process\" needs a \"cmd\"");
	if (args && !json_is_array(args))
		return error_msg(err, EINVAL, "\"args\" must be a list of strings");
	json_array_foreach(args, i, arg)
		if (!json_is_string(arg))
			return error_msg(err, EINVAL, "\"args\" must be a list of strings");
	argv = json_pack("[O]", json_at(process, "cmd"));
	if (set(fields, "argv", argv, err) < 0 || (args && json_array_extend(argv, args) < 0))
		return error_oom(err);
	return 0;
}

static int copy_environment(const json_t *process, json_t *fields, struct error *err)
{
	json_t *envs = given(json_at(process, "envs")), *value;
	const char *name;

	if (!envs)
		return 0;
	if (!json_is_object(envs))
		return error_msg(err, EINVAL, "\"envs\" must be an object");
	json_object_foreach(envs, name, value)
		if (!*name || strchr(name, '=') || !json_is_string(value))
			return error_msg(
				err, EINVAL,
				"each of \"envs\" needs a name without \"=\", and a string");
	return set(fields, "env", json_incref(envs), err);
}

int asks_start(const json_t *message, json_t *fields, struct error *err)
{
	const json_t *process = json_at(message, "process");
	int r = copy_command(process, fields, err);

	r = r ?: copy_environment(process, fields, err);
	r = r ?: copy_optional_text(process, "cwd", fields, "directory", err);
	r = r ?: copy_optional_text(message, "tag", fields, "tag", err);
	if (r < 0)
		return r;
	if (given(json_at(message, "pty")))
		return set(fields, "terminal", json_object(), err)
			       ?: copy_size(message, json_at(fields, "terminal"), err);
	/* Older SDKs do not say, and expect one. */
	return set(fields, "input", json_boolean(!json_is_false(json_at(message, "stdin"))), err);
}

int asks_process(const json_t *message, json_t *fields, struct error *err)
{
	const json_t *selector = json_at(message, "process");

	if (given(json_at(selector, "pid")))
		return copy_number(selector, "pid", INT32_MAX, fields, "pid", err);
	if (given(json_at(selector, "tag")))
		return copy_text(selector, "tag", fields, "tag", err);
	return error_msg(err, EINVAL, "\"process\" needs a \"pid\" or a \"tag\"");
}

int asks_signal(const json_t *message, json_t *fields, struct error *err)
{
	json_int_t number = json_int(message, "signal");

	if (text_equal(json_text(message, "signal"), "SIGNAL_SIGKILL"))
		number = SIGKILL;
	if (text_equal(json_text(message, "signal"), "SIGNAL_SIGTERM"))
		number = SIGTERM;
	if (number < 1 || number > MAX_SIGNAL)
		return error_msg(err, EINVAL,
				 "\"signal\" must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a number");
	return set(fields, "signal", json_integer(number), err)
		       ?: asks_process(message, fields, err);
}

int asks_resize(const json_t *message, json_t *fields, struct error *err)
{
	if (!json_is_object(json_at(message, "pty", "size")))
		return error_msg(err, EINVAL, "\"pty\" needs a \"size\"");
	return copy_size(message, fields, err) ?: asks_process(message, fields, err);
}

int asks_path(const json_t *message, json_t *fields, struct error *err)
{
	return copy_text(message, "path", fields, "path", err);
}

/* An empty path is the directory that relative ones start in. */
static int copy_directory(const json_t *message, json_t *fields, struct error *err)
{
	return set(fields, "path", json_string("."), err)
		       ?: copy_optional_text(message, "path", fields, "path", err);
}

int asks_list(const json_t *message, json_t *fields, struct error *err)
{
	int r = copy_number(message, "depth", UINT32_MAX, fields, "depth", err);

	if (r == 0 && json_int(fields, "depth") == 0)
		r = set(fields, "depth", json_integer(1), err);
	return r ?: copy_directory(message, fields, err);
}

int asks_move(const json_t *message, json_t *fields, struct error *err)
{
	return copy_text(message, "source", fields, "path", err)
		       ?: copy_text(message, "destination", fields, "to", err);
}

/* A field may have its name from the .proto file, or that in camel case. */
int asks_watch(const json_t *message, json_t *fields, struct error *err)
{
	bool entries = json_flag(message, "includeEntry") || json_flag(message, "include_entry");
	int r = copy_directory(message, fields, err);

	r = r ?: set(fields, "recursive", json_boolean(json_flag(message, "recursive")), err);
	return r ?: set(fields, "entries", json_boolean(entries), err);
}

int asks_watcher(const json_t *message, json_t *fields, struct error *err)
{
	const char *name = json_at(message, "watcher_id") ? "watcher_id" : "watcherId";

	return copy_text(message, name, fields, "watcher", err);
}

int asks_input(const json_t *message, struct buf *out, struct error *err)
{
	const char *text =
		json_text(message, "input", "stdin") ?: json_text(message, "input", "pty");

	if (!text || base64_decode_loosely(span_from(text), out) < 0)
		return error_msg(err, EINVAL, "\"input\" needs \"stdin\" or \"pty\", in base64");
	return 0;
}

int asks_user(struct span authorization, json_t **ret, struct error *err)
{
	auto_buf struct buf pair = { 0 };
	struct span rest, name = { 0 };
	json_t *user = NULL;

	if (http_take_prefix(&authorization, "Basic ")) {
		bool decoded = base64_decode_loosely(http_trim(authorization), &pair) == 0;

		rest = buf_span(&pair);
		if (decoded && span_take_until(&rest, ':', &name) && name.len > 0 &&
		    http_is_text(name))
			user = json_stringn((const char *)name.ptr, name.len);
		if (!user)
			return error_msg(err, EINVAL, "Authorization: Basic does not name a user");
	}
	*ret = user;
	return 0;
}

static bool is_printable(struct span text)
{
	for (size_t i = 0; i < text.len; i++)
		if (text.ptr[i] < ' ' || text.ptr[i] > '~')
			return false;
	return true;
}

int asks_metadata(const struct http_fields *headers, json_t **ret, struct error *err)
{
	auto_json json_t *attributes = json_object();
	size_t total = 0;

	if (!attributes)
		return error_oom(err);
	for (size_t i = 0; i < headers->len; i++) {
		struct span key = headers->items[i].name, value = headers->items[i].value;
		char name[MAX_ATTRIBUTE_NAME + 1];

		if (!http_take_prefix(&key, METADATA_HEADER))
			continue;
		if (key.len == 0 ||
		    text_print(name, sizeof(name), METADATA_PREFIX "%.*s", SPAN_ARG(key)) < 0)
			return error_msg(err, EINVAL,
					 "a metadata key must have 1 to %zu characters",
					 MAX_ATTRIBUTE_NAME - strlen(METADATA_PREFIX));
		if (!is_printable(value))
			return error_msg(err, EINVAL, "metadata must be printable ASCII");
		for (char *c = name; *c; c++)
			*c = (char)tolower((uint8_t)*c);
		if (json_at(attributes, name))
			continue;
		total += strlen(name) + value.len;
		if (total > MAX_METADATA)
			return error_msg(err, EINVAL, "the metadata is over %d bytes",
					 MAX_METADATA);
		if (set(attributes, name, json_sprintf("%.*s", SPAN_ARG(value)), err) < 0)
			return -ENOMEM;
	}
	*ret = take_ptr(&attributes);
	return 0;
}

bool asks_range(struct span header, struct byte_range *ret)
{
	struct byte_range range = { .last = INT64_MAX - 1 };
	struct span first;

	if (!http_take_prefix(&header, "bytes=") || !span_take_until(&header, '-', &first) ||
	    text_to_uint(first, range.last, &range.first) < 0 ||
	    (header.len > 0 && text_to_uint(header, range.last, &range.last) < 0) ||
	    range.last < range.first)
		return false;
	*ret = range;
	return true;
}
