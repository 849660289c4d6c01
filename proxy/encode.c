#include "proxy/encode.h"

#include "lib/base64.h"

#include <errno.h>

int encode_basic(const char *user, const char *password, struct buf *out)
{
	auto_buf struct buf pair = { .secret = true };
	int r = buf_printf(&pair, "%s:%s", user, password);

	return r < 0 ? r : base64_encode(buf_span(&pair), out);
}

static bool is_unreserved(uint8_t c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
	       c == '-' || c == '.' || c == '_' || c == '~';
}

int encode_percent(struct span bytes, const char *keep, struct buf *out)
{
	static const char digits[] = "0123456789ABCDEF";
	uint8_t *room = buf_reserve(out, 3 * bytes.len), *at = room;

	if (!room)
		return -ENOMEM;
	for (size_t i = 0; i < bytes.len; i++) {
		uint8_t c = bytes.ptr[i];

		if (is_unreserved(c) || (c && strchr(keep, c))) {
			*at++ = c;
		} else {
			*at++ = '%';
			*at++ = digits[c >> 4];
			*at++ = digits[c & 15];
		}
	}
	buf_commit(out, at - room);
	return 0;
}
