#include "gateway/url.h"

#include "lib/percent.h"

#define MAX_PARAMETERS 256

json_t *url_decode(struct span text, bool plus_is_space)
{
	auto_free char *out = malloc(text.len + 1);
	size_t len = 0;

	while (out && text.len > 0) {
		int byte = plus_is_space ? percent_take_in_query(&text) : percent_take(&text);

		if (byte <= 0)
			return NULL;
		out[len++] = (char)byte;
	}
	return out ? json_stringn(out, len) : NULL;
}

static int add_parameter(json_t *parameters, struct span pair)
{
	auto_json json_t *name = NULL, *value = NULL;
	const char *earlier;
	struct span left = pair;

	if (!span_take_until(&pair, '=', &left))
		pair.len = 0;
	name = url_decode(left, true);
	value = url_decode(pair, true);
	if (!name || !value)
		return -EINVAL;
	earlier = json_text(parameters, json_string_value(name));
	return json_object_set_new(
		parameters, json_string_value(name),
		earlier ? json_pack("s++", earlier, ",", json_string_value(value))
			: json_incref(value));
}

json_t *url_parse_query(struct span query)
{
	auto_json json_t *parameters = json_object();
	struct span pair;

	for (size_t n = 0; query.len > 0; n++) {
		if (!span_take_until(&query, '&', &pair))
			span_take(&query, query.len, &pair);
		if (n == MAX_PARAMETERS || (pair.len > 0 && add_parameter(parameters, pair) < 0))
			return NULL;
	}
	return take_ptr(&parameters);
}
