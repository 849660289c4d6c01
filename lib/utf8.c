#include "lib/utf8.h"

size_t utf8_first_length(struct span text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	uint8_t first = text.len > 0 ? text.ptr[0] : 0xff;
	size_t len = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
	uint32_t value = first & (0x7f >> len);

	if (first < 0x80)
		return 1;
	if (first < 0xc0 || first > 0xf4 || len > text.len)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((text.ptr[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (text.ptr[i] & 0x3f);
	}
	return value < least[len] || value > 0x10ffff || (value & ~0x7ffU) == 0xd800 ? 0 : len;
}

struct span utf8_take(struct span *text)
{
	struct span all = *text;
	size_t len;

	while ((len = utf8_first_length(*text)) > 0)
		span_take(text, len, NULL);
	return SPAN(all.ptr, all.len - text->len);
}

bool utf8_is_valid(struct span text)
{
	utf8_take(&text);
	return text.len == 0;
}
