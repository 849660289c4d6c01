#include "cli/yaml_out.h"

#include "lib/kube/yaml.h"
#include "lib/text.h"

#include <yaml.h>

static int write_bytes(void *out, unsigned char *bytes, size_t len)
{
	return buf_append(out, SPAN(bytes, len)) == 0;
}

static bool emit_scalar(yaml_emitter_t *emitter, struct span text, yaml_scalar_style_t style)
{
	yaml_event_t event;

	return yaml_scalar_event_initialize(&event, NULL, NULL, text.ptr, (int)text.len, true, true,
					    style) &&
	       yaml_emitter_emit(emitter, &event);
}

/* Other readers also find dates, times and octal numbers in what begins like a number. */
static bool emit_text(yaml_emitter_t *emitter, struct span text)
{
	auto_json json_t *plain = yaml_plain_value((const char *)text.ptr);
	bool stays_text = json_is_string(plain) && !strchr("0123456789+-.<=", *text.ptr) &&
			  !memchr(text.ptr, '\n', text.len);

	return emit_scalar(emitter, text,
			   stays_text ? YAML_ANY_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE);
}

static bool emit_value(yaml_emitter_t *emitter, json_t *value)
{
	auto_free char *spelled = NULL;
	yaml_event_t event;
	const char *key;
	json_t *item;
	size_t i;
	bool ok;

	switch (json_typeof(value)) {
	case JSON_OBJECT:
		ok = yaml_mapping_start_event_initialize(&event, NULL, NULL, true,
							 YAML_BLOCK_MAPPING_STYLE) &&
		     yaml_emitter_emit(emitter, &event);
		json_object_foreach(value, key, item)
			ok = ok && emit_text(emitter, span_from(key)) && emit_value(emitter, item);
		return ok && yaml_mapping_end_event_initialize(&event) &&
		       yaml_emitter_emit(emitter, &event);
	case JSON_ARRAY:
		ok = yaml_sequence_start_event_initialize(&event, NULL, NULL, true,
							  YAML_BLOCK_SEQUENCE_STYLE) &&
		     yaml_emitter_emit(emitter, &event);
		json_array_foreach(value, i, item)
			ok = ok && emit_value(emitter, item);
		return ok && yaml_sequence_end_event_initialize(&event) &&
		       yaml_emitter_emit(emitter, &event);
	case JSON_STRING:
		return emit_text(emitter,
				 SPAN(json_string_value(value), json_string_length(value)));
	default:
		spelled = json_dumps(value, JSON_ENCODE_ANY);
		return spelled && emit_scalar(emitter, span_from(spelled), YAML_PLAIN_SCALAR_STYLE);
	}
}

int yaml_append_to(struct buf *out, const json_t *value)
{
	yaml_emitter_t emitter;
	yaml_event_t event;
	bool ok;

	if (!value || !yaml_emitter_initialize(&emitter))
		return -ENOMEM;
	yaml_emitter_set_output(&emitter, write_bytes, out);
	yaml_emitter_set_width(&emitter, -1);
	ok = yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
	     yaml_emitter_emit(&emitter, &event) &&
	     yaml_document_start_event_initialize(&event, NULL, NULL, NULL, true) &&
	     yaml_emitter_emit(&emitter, &event) && emit_value(&emitter, (json_t *)value) &&
	     yaml_document_end_event_initialize(&event, true) &&
	     yaml_emitter_emit(&emitter, &event);
	yaml_emitter_delete(&emitter);
	return ok ? 0 : -ENOMEM;
}
