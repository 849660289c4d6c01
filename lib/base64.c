#include "lib/base64.h"

#include <errno.h>

#define SHARED_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

/* What a decoder accepts, besides letters and digits. */
enum {
	USUAL_DIGITS = 1 << 0,
	URL_DIGITS = 1 << 1,
	WHITE_SPACE = 1 << 2,
	SPARE_BITS = 1 << 3, /* ones in the last digit, after the last byte */
};

/* Writes whole groups. Returns the length without their padding. */
static size_t encode(const char *digits, struct span bytes, char *out)
{
	size_t len = bytes.len / 3 * 4, left = bytes.len % 3;
	const uint8_t *in = bytes.ptr;
	uint32_t group;

	for (const char *end = out + len; out < end; in += 3) {
		group = in[0] << 16 | in[1] << 8 | in[2];
		*out++ = digits[group >> 18];
		*out++ = digits[group >> 12 & 63];
		*out++ = digits[group >> 6 & 63];
		*out++ = digits[group & 63];
	}
	if (left == 0)
		return len;
	group = in[0] << 16 | (left > 1 ? in[1] << 8 : 0);
	memset(out, '=', 4);
	for (size_t i = 0; i <= left; i++)
		out[i] = digits[group >> (18 - 6 * i) & 63];
	return len + left + 1;
}

void base64_print(char *out, struct span bytes)
{
	encode(SHARED_DIGITS "+/", bytes, out);
	out[BASE64_LENGTH(bytes.len)] = '\0';
}

int base64_encode(struct span bytes, struct buf *out)
{
	char *room = (char *)buf_reserve(out, BASE64_LENGTH(bytes.len) + 1);

	if (!room)
		return -ENOMEM;
	base64_print(room, bytes);
	buf_commit(out, BASE64_LENGTH(bytes.len));
	return 0;
}

int base64_encode_url(struct span bytes, struct buf *out)
{
	char *room = (char *)buf_reserve(out, BASE64_LENGTH(bytes.len) + 1);

	if (!room)
		return -ENOMEM;
	buf_commit(out, encode(SHARED_DIGITS "-_", bytes, room));
	return 0;
}

/* The digit's value, or -1. */
static int value_of(uint8_t c, unsigned accepted)
{
	if (c >= 'A' && c <= 'Z')
		return c - 'A';
	if (c >= 'a' && c <= 'z')
		return c - 'a' + 26;
	if (c >= '0' && c <= '9')
		return c - '0' + 52;
	if ((accepted & USUAL_DIGITS) && (c == '+' || c == '/'))
		return c == '+' ? 62 : 63;
	if ((accepted & URL_DIGITS) && (c == '-' || c == '_'))
		return c == '-' ? 62 : 63;
	return -1;
}

static bool is_white(uint8_t c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* The text has no padding. */
static int decode(struct span text, unsigned accepted, struct buf *out)
{
	uint8_t *room = buf_reserve(out, text.len / 4 * 3 + 2);
	unsigned bits = 0, n_bits = 0;
	size_t len = 0;

	if (!room)
		return -ENOMEM;
	for (size_t i = 0; i < text.len; i++) {
		int value = value_of(text.ptr[i], accepted);

		if (value < 0 && (accepted & WHITE_SPACE) && is_white(text.ptr[i]))
			continue;
		if (value < 0)
			return -EINVAL;
		bits = bits << 6 | (unsigned)value;
		n_bits += 6;
		if (n_bits >= 8)
			room[len++] = bits >> (n_bits -= 8);
	}
	if (n_bits == 6 || (!(accepted & SPARE_BITS) && (bits & ((1U << n_bits) - 1))))
		return -EINVAL;
	buf_commit(out, len);
	return 0;
}

int base64_decode(struct span text, struct buf *out)
{
	if (text.len % 4)
		return -EINVAL;
	for (int i = 0; i < 2 && text.len > 0 && text.ptr[text.len - 1] == '='; i++)
		text.len--;
	return decode(text, USUAL_DIGITS | SPARE_BITS, out);
}

int base64_decode_url(struct span text, struct buf *out)
{
	return decode(text, URL_DIGITS, out);
}

int base64_decode_loosely(struct span text, struct buf *out)
{
	while (text.len > 0 && (text.ptr[text.len - 1] == '=' || is_white(text.ptr[text.len - 1])))
		text.len--;
	return decode(text, USUAL_DIGITS | URL_DIGITS | WHITE_SPACE | SPARE_BITS, out);
}
