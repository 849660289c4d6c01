#include "lib/kube/yaml.h"

#include "lib/kube/value.h"
#include "lib/text.h"

#include <yaml.h>

#define MAX_DEPTH 32
/* In bytes, of all that aliases stand for. A value costs about VALUE_COST beside its text. */
#define MAX_EXPANSION (16 << 20)
#define VALUE_COST 64
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define auto_event __attribute__((cleanup(yaml_event_delete)))

struct reader {
	yaml_parser_t parser;
	struct span text; /* a NUL follows it */
	bool strict;
	json_t *anchors;
	size_t expanded;
};

static size_t line_of(const yaml_event_t *event)
{
	return event->start_mark.line + 1;
}

static size_t line_at(struct span text, size_t offset)
{
	size_t line = 1;

	for (size_t i = 0; i < offset && i < text.len; i++)
		line += text.ptr[i] == '\n';
	return line;
}

/* The parser often stumbles only after what people paste in, so the last such line is named. */
static int refuse_syntax(const struct reader *reader, struct error *err)
{
	size_t last = reader->parser.problem_mark.line + 1;
	const char *advice = NULL, *line = (const char *)reader->text.ptr;
	size_t advised = 0;

	for (size_t number = 1; *line && number <= last; number++) {
		const char *start = line + strspn(line, " "), *found = NULL;
		size_t len = strcspn(line, "\n");

		if (memmem(line, len, "\xc2\xa0", 2))
			found = "has a no-break space: type a plain one";
		else if (text_after(line, "```"))
			found = "is Markdown: remove it";
		else if (text_after(start, "//"))
			found = "is no comment: use #";
		else if (*start == '\t' && number == last)
			found = "has a tab: indent with spaces";
		advised = found ? number : advised;
		advice = found ?: advice;
		line += len + (line[len] == '\n');
	}
	error_format(err, EINVAL, NULL, "line %zu: %s", last, reader->parser.problem ?: "not YAML");
	if (err && advice)
		error_format(err, EINVAL, NULL, "%s; line %zu %s", err->message, advised, advice);
	return -EINVAL;
}

static int next_event(struct reader *reader, yaml_event_t *event, struct error *err)
{
	const yaml_parser_t *parser = &reader->parser;

	if (yaml_parser_parse(&reader->parser, event))
		return 0;
	if (parser->error == YAML_MEMORY_ERROR)
		return error_oom(err);
	if (parser->error == YAML_READER_ERROR)
		return error_msg(err, EINVAL, "line %zu: %s: save the file as UTF-8 text",
				 line_at(reader->text, parser->problem_offset), parser->problem);
	return refuse_syntax(reader, err);
}

/* ---- Scalars ---- */

static json_t *decode_binary(const char *base64)
{
	auto_buf struct buf bytes = { .secret = true };

	if (kube_bytes_decode(base64, &bytes) < 0)
		return NULL;
	return json_stringn(bytes.len ? (const char *)bytes.data : "", bytes.len);
}

static bool asks_for_type(const char *tag)
{
	return text_equal(tag, YAML_NULL_TAG) || text_equal(tag, YAML_BOOL_TAG) ||
	       text_equal(tag, YAML_INT_TAG) || text_equal(tag, YAML_FLOAT_TAG);
}

static json_t *scalar(const struct reader *reader, const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;
	const char *tag = (const char *)event->data.scalar.tag;
	bool typed = tag ? asks_for_type(tag) : event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

	if (strlen(text) != event->data.scalar.length)
		return NULL;
	if (!reader->strict) {
		bool is_null =
			text_empty(text) || text_equal(text, "null") || text_equal(text, "~");

		return typed && is_null ? json_null() : json_string(text);
	}
	if (text_equal(tag, "tag:yaml.org,2002:binary"))
		return decode_binary(text);
	return typed ? yaml_plain_value(text) : json_string(text);
}

/* ---- Aliases ---- */

static bool can_afford(struct reader *reader, json_t *value, unsigned depth)
{
	const char *key;
	json_t *item;
	size_t i;

	reader->expanded += VALUE_COST + json_string_length(value);
	if (reader->expanded > MAX_EXPANSION || depth > MAX_DEPTH)
		return false;
	json_array_foreach(value, i, item)
		if (!can_afford(reader, item, depth + 1))
			return false;
	json_object_foreach(value, key, item) {
		reader->expanded += strlen(key);
		if (!can_afford(reader, item, depth + 1))
			return false;
	}
	return true;
}

/* A copy, since callers edit what they have read. */
static int expand_alias(struct reader *reader, const yaml_event_t *event, unsigned depth,
			json_t **ret, struct error *err)
{
	const char *name = (const char *)event->data.alias.anchor;
	json_t *value = json_object_get(reader->anchors, name);

	if (!value)
		return error_msg(
			err, EINVAL,
			"line %zu: *%s follows no anchor &%s: put it in quotes if it is text",
			line_of(event), name, name);
	if (!can_afford(reader, value, depth))
		return error_msg(err, EINVAL, "line %zu: aliases expand to too much: use fewer",
				 line_of(event));
	*ret = json_deep_copy(value);
	return *ret ? 0 : error_oom(err);
}

/* The mapping's own keys win, and then those that were merged first. */
static bool merge(json_t *mapping, json_t *source)
{
	json_t *item;
	size_t i;

	if (!json_is_array(source))
		return json_object_update_missing(mapping, source) == 0;
	json_array_foreach(source, i, item)
		if (json_object_update_missing(mapping, item) < 0)
			return false;
	return true;
}

/* ---- Collections ---- */

static int read_value(struct reader *reader, const yaml_event_t *event, unsigned depth,
		      json_t **ret, struct error *err);

static int read_next(struct reader *reader, unsigned depth, json_t **ret, struct error *err)
{
	auto_event yaml_event_t event = { 0 };

	return next_event(reader, &event, err) ?: read_value(reader, &event, depth, ret, err);
}

static int read_sequence(struct reader *reader, unsigned depth, json_t *sequence, struct error *err)
{
	for (;;) {
		auto_event yaml_event_t event = { 0 };
		json_t *item = NULL;
		int r = next_event(reader, &event, err);

		if (r < 0 || event.type == YAML_SEQUENCE_END_EVENT)
			return r;
		r = read_value(reader, &event, depth, &item, err);
		if (r < 0)
			return r;
		if (json_array_append_new(sequence, item) < 0)
			return error_oom(err);
	}
}

static bool is_merge_key(const yaml_event_t *event)
{
	return event->type == YAML_SCALAR_EVENT &&
	       event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
	       text_equal((const char *)event->data.scalar.value, "<<");
}

static int set_member(const struct reader *reader, json_t *mapping, const json_t *key,
		      json_t *value, size_t line, struct error *err)
{
	bool is_spelled = json_is_number(key) || json_is_boolean(key);
	auto_free char *spelled = is_spelled ? json_dumps(key, JSON_ENCODE_ANY) : NULL;
	const char *name = spelled ?: json_string_value(key);

	if (!name)
		return error_msg(err, EINVAL, "line %zu: a key that is not text", line);
	if (reader->strict && json_object_get(mapping, name))
		return error_msg(
			err, EINVAL,
			"line %zu: \"%.64s\" is there twice: remove one, or part two objects "
			"with ---",
			line, name);
	return json_object_set(mapping, name, value) < 0 ? error_oom(err) : 0;
}

static int read_mapping(struct reader *reader, unsigned depth, json_t *mapping, struct error *err)
{
	auto_json json_t *merged = NULL;

	for (;;) {
		auto_event yaml_event_t event = { 0 };
		auto_json json_t *key = NULL, *value = NULL;
		int r = next_event(reader, &event, err);

		if (r < 0)
			return r;
		if (event.type == YAML_MAPPING_END_EVENT)
			return !merged || merge(mapping, merged) ? 0 : error_oom(err);
		if ((r = read_value(reader, &event, depth, &key, err)) < 0 ||
		    (r = read_next(reader, depth, &value, err)) < 0)
			return r;
		if (is_merge_key(&event)) {
			merged = merged ?: json_object();
			if (!merge(merged, value))
				return error_msg(err, EINVAL,
						 "line %zu: << takes a mapping, or a list of them",
						 line_of(&event));
		} else if ((r = set_member(reader, mapping, key, value, line_of(&event), err)) <
			   0) {
			return r;
		}
	}
}

static int read_value(struct reader *reader, const yaml_event_t *event, unsigned depth,
		      json_t **ret, struct error *err)
{
	auto_json json_t *value = NULL;
	const yaml_char_t *anchor;
	int r = 0;

	if (depth > MAX_DEPTH)
		return error_msg(err, EINVAL, "line %zu: nested too deeply", line_of(event));
	switch (event->type) {
	case YAML_ALIAS_EVENT:
		return expand_alias(reader, event, depth, ret, err);
	case YAML_SEQUENCE_START_EVENT:
		anchor = event->data.sequence_start.anchor;
		value = json_array();
		r = read_sequence(reader, depth + 1, value, err);
		break;
	case YAML_MAPPING_START_EVENT:
		anchor = event->data.mapping_start.anchor;
		value = json_object();
		r = read_mapping(reader, depth + 1, value, err);
		break;
	default:
		anchor = event->data.scalar.anchor;
		value = scalar(reader, event);
	}
	if (r < 0)
		return r;
	if (!value)
		return error_msg(err, EINVAL,
				 "line %zu: a value cannot have a NUL, or be .inf or .nan",
				 line_of(event));
	if (anchor && json_object_set(reader->anchors, (const char *)anchor, value) < 0)
		return error_oom(err);
	*ret = take_ptr(&value);
	return 0;
}

/* ---- Documents ---- */

static int read_documents(struct reader *reader, json_t *documents, struct error *err)
{
	for (;;) {
		auto_event yaml_event_t event = { 0 };
		auto_json json_t *document = NULL;
		int r = next_event(reader, &event, err);

		if (r < 0 || event.type == YAML_STREAM_END_EVENT)
			return r;
		if (event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		json_object_clear(reader->anchors);
		r = read_next(reader, 0, &document, err);
		if (r < 0)
			return r;
		if (!json_is_null(document) && json_array_append(documents, document) < 0)
			return error_oom(err);
	}
}

static int read_yaml(struct span text, bool strict, json_t *documents, struct error *err)
{
	auto_json json_t *anchors = json_object();
	struct reader reader = { .text = text, .strict = strict, .anchors = anchors };
	int r;

	if (!anchors || !yaml_parser_initialize(&reader.parser))
		return error_oom(err);
	yaml_parser_set_input_string(&reader.parser, text.ptr, text.len);
	r = read_documents(&reader, documents, err);
	yaml_parser_delete(&reader.parser);
	return r;
}

/* Not all JSON is YAML: objects may follow each other, and escapes come in surrogate pairs. */
static bool read_json(const char *text, size_t len, json_t *documents)
{
	const char *end = text + len;

	while ((text += strspn(text, " \t\r\n")) < end) {
		size_t flags = JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES;
		json_error_t progress;

		if (*text != '{' ||
		    json_array_append_new(documents,
					  json_loadb(text, end - text, flags, &progress))) {
			json_array_clear(documents);
			return false;
		}
		text += progress.position;
	}
	return true;
}

/* Files that were joined have a mark at the start of each. The copy ends with a NUL. */
static int drop_marks(struct span text, struct buf *out)
{
	size_t mark = strlen(BYTE_ORDER_MARK), len = 0;
	uint8_t *copy = buf_reserve(out, text.len + 1);

	if (!copy)
		return -ENOMEM;
	for (size_t i = 0; i < text.len; i++) {
		if ((i == 0 || text.ptr[i - 1] == '\n') && text.len - i >= mark &&
		    memcmp(text.ptr + i, BYTE_ORDER_MARK, mark) == 0)
			i += mark - 1;
		else
			copy[len++] = text.ptr[i];
	}
	copy[len] = '\0';
	buf_commit(out, len);
	return 0;
}

int yaml_read(struct span text, enum yaml_reading reading, json_t **ret, struct error *err)
{
	auto_buf struct buf clean = { .secret = true };
	auto_json json_t *documents = json_array();
	int r = 0;

	if (!documents || drop_marks(text, &clean) < 0)
		return error_oom(err);
	if (!read_json((const char *)clean.data, clean.len, documents))
		r = read_yaml(buf_span(&clean), reading == YAML_STRICT, documents, err);
	if (r == 0)
		*ret = take_ptr(&documents);
	return r;
}
