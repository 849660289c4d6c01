#include "cli/defuse.h"

#define INCOMPLETE (-1)

static bool is_harmless(uint32_t point)
{
	bool is_control = point < 0x20 || (point >= 0x7f && point < 0xa0);
	bool reorders =
		(point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
	bool is_surrogate = point >= 0xd800 && point <= 0xdfff;

	return point == '\n' || point == '\t' ||
	       (!is_control && !reorders && !is_surrogate && point <= 0x10ffff);
}

/* How many bytes at the start can pass as one character. */
static int harmless_length(struct span text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	uint8_t first = text.ptr[0];
	int len = first >= 0xf8 ? 0 : first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : first >= 0xc0 ? 2 : 0;
	uint32_t point = first & (0x7f >> len);

	/* By itself, it would let a line overwrite another. */
	if (first == '\r')
		return text.len < 2 ? INCOMPLETE : text.ptr[1] == '\n';
	if (len == 0)
		return first < 0x80 && is_harmless(first);
	for (int i = 1; i < len; i++) {
		if ((size_t)i == text.len)
			return INCOMPLETE;
		if ((text.ptr[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text.ptr[i] & 0x3f);
	}
	return point >= least[len] && is_harmless(point) ? len : 0;
}

int defuse(struct buf *in, bool is_end, struct buf *out)
{
	for (struct span text; (text = buf_span(in)).len > 0;) {
		int len = harmless_length(text);

		if (len == INCOMPLETE && !is_end)
			break;
		if ((len > 0 ? buf_append(out, SPAN(text.ptr, len))
			     : buf_printf(out, "\\x%02x", text.ptr[0])) < 0)
			return -ENOMEM;
		buf_consume(in, len > 0 ? len : 1);
	}
	return 0;
}
