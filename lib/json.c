#include "lib/json.h"

#include "lib/text.h"

json_t *json_walk(const json_t *object, const char *const *keys)
{
	json_t *value = (json_t *)object;

	for (; value && *keys; keys++)
		value = json_object_get(value, *keys);
	return value;
}

int json_check_keys(const json_t *object, const char *const *known, struct error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return error_msg(err, EINVAL, "not an object");
	json_object_foreach((json_t *)object, key, value) {
		const char *const *field = known;

		while (*field && !text_equal(*field, key))
			field++;
		if (!*field)
			return error_msg(err, EINVAL, "unknown field \"%.64s\"", key);
	}
	return 0;
}

bool json_has_text(const json_t *array, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (text_equal(json_string_value(json_array_get(array, i)), text))
			return true;
	return false;
}

json_t *json_escaped(struct span bytes)
{
	char text[1024];

	text_escape(text, sizeof(text), bytes);
	return json_string(text);
}

struct dump {
	struct buf *out;
	bool failed; /* jansson goes on if it was a key that found no room */
};

static int append_piece(const char *piece, size_t len, void *ctx)
{
	struct dump *dump = ctx;

	dump->failed = dump->failed || buf_append(dump->out, SPAN(piece, len)) < 0;
	return dump->failed ? -1 : 0;
}

int json_append_to(struct buf *out, const json_t *value)
{
	struct dump dump = { .out = out };
	size_t len = out->len;

	if (json_dump_callback(value, append_piece, &dump, JSON_COMPACT | JSON_ENCODE_ANY) < 0) {
		out->len = len;
		return -ENOMEM;
	}
	return 0;
}
