#include "lib/kube/value.h"

#include "lib/base64.h"
#include "lib/clock.h"
#include "lib/text.h"

#include <ctype.h>
#include <time.h>

#define DIGITS "0123456789"
/* Larger quantities count as this, so that a pod's sums cannot overflow. In bytes, it is 64 TiB. */
#define QUANTITY_CEILING 0x1p46

json_t *kube_find(const json_t *list, const char *field, const char *text)
{
	json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (text_equal(json_text(item, field), text))
			return item;
	return NULL;
}

json_t *kube_diff(const json_t *from, const json_t *to)
{
	auto_json json_t *patch = json_object();
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)from, key, value)
		if (!json_at(to, key) && json_object_set_new(patch, key, json_null()) < 0)
			return NULL;
	json_object_foreach((json_t *)to, key, value) {
		const json_t *old = json_at(from, key);
		bool nested = json_is_object(old) && json_is_object(value);

		if (json_equal(old, value))
			continue;
		if (json_object_set_new(patch, key,
					nested ? kube_diff(old, value) : json_incref(value)) < 0)
			return NULL;
	}
	return take_ptr(&patch);
}

int kube_bytes_decode(const char *base64, struct buf *out)
{
	return base64_decode(span_from(base64), out);
}

json_t *kube_bytes_encode(struct span bytes)
{
	auto_buf struct buf text = { .secret = true };

	return base64_encode(bytes, &text) < 0 ? NULL : json_stringn((char *)text.data, text.len);
}

static int parse_quantity(const char *text, double *ret)
{
	static const struct {
		const char *suffix;
		double factor;
	} suffixes[] = {
		{ "", 1 },	  { "n", 1e-9 },    { "u", 1e-6 },    { "m", 1e-3 },
		{ "k", 1e3 },	  { "M", 1e6 },	    { "G", 1e9 },     { "T", 1e12 },
		{ "P", 1e15 },	  { "E", 1e18 },    { "Ki", 0x1p10 }, { "Mi", 0x1p20 },
		{ "Gi", 0x1p30 }, { "Ti", 0x1p40 }, { "Pi", 0x1p50 }, { "Ei", 0x1p60 },
	};
	char *end;
	double number = strtod(text, &end);

	/* strtod() also takes spaces, hexadecimal and "inf". */
	if (end == text || strspn(text, DIGITS "+-.eE") < (size_t)(end - text))
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		if (text_equal(end, suffixes[i].suffix)) {
			*ret = number * suffixes[i].factor;
			return 0;
		}
	}
	return -EINVAL;
}

int kube_quantity(const json_t *quantity, double unit, uint64_t *ret)
{
	double value = json_number_value(quantity);
	uint64_t whole;

	if (!json_is_number(quantity) &&
	    (!json_is_string(quantity) || parse_quantity(json_string_value(quantity), &value) < 0))
		return -EINVAL;
	if (value < 0)
		return -EINVAL;
	value = value / unit < QUANTITY_CEILING ? value / unit : QUANTITY_CEILING;
	whole = (uint64_t)value;
	/* Rounding errors must not add a unit: 0.3 / 0.001 is not quite 300. */
	*ret = whole + (value - (double)whole > value * 1e-13);
	return 0;
}

int kube_time_parse(const char *text, int64_t *ret_ms)
{
	struct tm date = { 0 }, zone = { 0 };
	const char *rest = strptime(text, "%Y-%m-%d", &date);
	int64_t ms = 0;

	if (!rest || toupper((uint8_t)*rest) != 'T')
		return -EINVAL;
	rest = strptime(rest + 1, "%H:%M:%S", &date);
	if (!rest)
		return -EINVAL;
	if (*rest == '.')
		for (int scale = 100; isdigit((uint8_t) * ++rest); scale /= 10)
			ms += (*rest - '0') * scale;
	if (!text_equal(rest, "z") && !text_equal(strptime(rest, "%z", &zone), ""))
		return -EINVAL;
	*ret_ms = (timegm(&date) - zone.tm_gmtoff) * 1000 + ms;
	return 0;
}

json_t *kube_time(int64_t wall_ms)
{
	char text[CLOCK_TEXT_SIZE];

	/* The API keeps whole seconds. */
	clock_format(text, wall_ms);
	return json_sprintf("%.19sZ", text);
}
