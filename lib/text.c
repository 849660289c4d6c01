#include "lib/text.h"

#include <stdarg.h>
#include <stdio.h>

const char *text_after(const char *text, const char *prefix)
{
	size_t len = strlen(prefix);

	return text && strncmp(text, prefix, len) == 0 ? text + len : NULL;
}

char *text_format(const char *format, ...)
{
	va_list args;
	char *text;
	int r;

	va_start(args, format);
	r = vasprintf(&text, format, args);
	va_end(args);
	return r < 0 ? NULL : text;
}

int text_print(char *out, size_t size, const char *format, ...)
{
	va_list args;
	int r;

	va_start(args, format);
	r = vsnprintf(out, size, format, args);
	va_end(args);
	return r < 0 || (size_t)r >= size ? -ENAMETOOLONG : 0;
}

int text_to_uint(struct span text, uint64_t max, uint64_t *ret)
{
	uint64_t value = 0;

	if (text.len == 0)
		return -EINVAL;
	for (size_t i = 0; i < text.len; i++) {
		unsigned digit = text.ptr[i] - (unsigned)'0';

		if (digit > 9)
			return -EINVAL;
		if (digit > max || value > (max - digit) / 10)
			return -ERANGE;
		value = value * 10 + digit;
	}
	*ret = value;
	return 0;
}

void text_hex(char *out, struct span bytes)
{
	static const char digits[] = "0123456789abcdef";

	for (size_t i = 0; i < bytes.len; i++) {
		*out++ = digits[bytes.ptr[i] >> 4];
		*out++ = digits[bytes.ptr[i] & 15];
	}
	*out = '\0';
}

size_t text_escape(char *out, size_t size, struct span bytes)
{
	size_t len = 0;

	for (size_t i = 0; i < bytes.len; i++) {
		bool plain = bytes.ptr[i] >= ' ' && bytes.ptr[i] <= '~';

		if (len + (plain ? 1 : 4) >= size)
			break;
		if (plain) {
			out[len++] = (char)bytes.ptr[i];
			continue;
		}
		out[len++] = '\\';
		out[len++] = 'x';
		text_hex(out + len, SPAN(bytes.ptr + i, 1));
		len += 2;
	}
	out[len] = '\0';
	return len;
}

int strv_add(struct strv *list, const char *format, ...)
{
	char **items = reallocarray(list->items, list->len + 2, sizeof(*items));
	va_list args;
	int r = -1;

	if (items) {
		list->items = items;
		va_start(args, format);
		r = vasprintf(&items[list->len], format, args);
		va_end(args);
		list->len += r >= 0;
		items[list->len] = NULL;
	}
	list->failed |= r < 0;
	return r < 0 ? -ENOMEM : 0;
}

void strv_done(struct strv *list)
{
	for (size_t i = 0; i < list->len; i++)
		free(list->items[i]);
	free(list->items);
	*list = (struct strv){ 0 };
}
