#include "lib/kube/yaml.h"

#include "lib/text.h"

#include <yaml.h>

#define MAX_DEPTH 32

#define auto_event __attribute__((cleanup(yaml_event_delete)))

static int next_event(yaml_parser_t *parser, yaml_event_t *event, struct error *err)
{
	if (yaml_parser_parse(parser, event))
		return 0;
	return error_msg(err, EINVAL, "line %zu: %s", parser->problem_mark.line + 1,
			 parser->problem ? parser->problem : "not YAML");
}

static json_t *scalar(const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;

	if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
	    (text_empty(text) || text_equal(text, "null") || text_equal(text, "~")))
		return json_null();
	return json_string(text);
}

/* Leaves NULL in *ret at the end of the enclosing collection. */
static int read_value(yaml_parser_t *parser, unsigned depth, json_t **ret, struct error *err)
{
	auto_event yaml_event_t event = { 0 };
	auto_json json_t *value = NULL;
	int r = next_event(parser, &event, err);
	size_t line = event.start_mark.line + 1;

	if (r < 0)
		return r;
	if (depth > MAX_DEPTH)
		return error_msg(err, EINVAL, "line %zu: nested too deeply", line);
	switch (event.type) {
	case YAML_STREAM_START_EVENT:
	case YAML_DOCUMENT_START_EVENT:
		return read_value(parser, depth, ret, err);
	case YAML_ALIAS_EVENT:
		return error_msg(err, EINVAL, "line %zu: aliases are not supported", line);
	case YAML_SCALAR_EVENT:
		value = scalar(&event);
		break;
	case YAML_SEQUENCE_START_EVENT:
		value = json_array();
		break;
	case YAML_MAPPING_START_EVENT:
		value = json_object();
		break;
	default:
		*ret = NULL;
		return 0;
	}
	if (!value)
		return error_msg(err, EINVAL, "line %zu: cannot read the value", line);

	while (event.type != YAML_SCALAR_EVENT) {
		auto_json json_t *first = NULL;
		json_t *second = NULL;

		r = read_value(parser, depth + 1, &first, err);
		if (r < 0)
			return r;
		if (!first)
			break;
		if (json_is_array(value)) {
			if (json_array_append(value, first) < 0)
				return error_oom(err);
			continue;
		}
		r = read_value(parser, depth + 1, &second, err);
		if (r < 0)
			return r;
		if (json_object_set_new(value, json_string_value(first), second) < 0)
			return error_msg(err, EINVAL, "line %zu: a key that is not text", line);
	}
	*ret = take_ptr(&value);
	return 0;
}

int yaml_to_json(struct span text, json_t **ret, struct error *err)
{
	yaml_parser_t parser;
	json_t *value = NULL;
	int r;

	if (!yaml_parser_initialize(&parser))
		return error_oom(err);
	yaml_parser_set_input_string(&parser, text.len ? text.ptr : (const uint8_t *)"", text.len);
	r = read_value(&parser, 0, &value, err);
	yaml_parser_delete(&parser);
	if (r < 0)
		return r;
	*ret = value ? value : json_null();
	return 0;
}
