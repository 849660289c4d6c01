#include "lib/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#define MIN_CAPACITY 256

static void release(struct buf *buf)
{
	if (buf->secret && buf->data)
		explicit_bzero(buf->data, buf->capacity);
	free(buf->data);
}

uint8_t *buf_reserve(struct buf *buf, size_t n)
{
	size_t capacity = MIN_CAPACITY;
	uint8_t *data;

	if (n > SIZE_MAX / 4 - buf->len)
		return NULL;
	if (buf->data && buf->capacity - buf->start - buf->len >= n)
		return buf->data + buf->start + buf->len;

	/* Sliding costs no more than what was consumed, which keeps appends linear. */
	if (buf->data && buf->capacity - buf->len >= n && buf->start >= buf->len) {
		memcpy(buf->data, buf->data + buf->start, buf->len);
		buf->start = 0;
		return buf->data + buf->len;
	}

	while (capacity < buf->len + buf->len / 2 + n)
		capacity *= 2;
	data = malloc(capacity);
	if (!data)
		return NULL;
	if (buf->data)
		memcpy(data, buf->data + buf->start, buf->len);
	release(buf);
	buf->data = data;
	buf->start = 0;
	buf->capacity = capacity;
	return data + buf->len;
}

void buf_commit(struct buf *buf, size_t n)
{
	assert(n <= buf->capacity - buf->start - buf->len);
	buf->len += n;
}

int buf_append(struct buf *buf, struct span bytes)
{
	uint8_t *room;

	if (bytes.len == 0)
		return 0;
	room = buf_reserve(buf, bytes.len);
	if (!room)
		return -ENOMEM;
	memcpy(room, bytes.ptr, bytes.len);
	buf_commit(buf, bytes.len);
	return 0;
}

int buf_append_be(struct buf *buf, size_t width, uint32_t value)
{
	const uint8_t bytes[] = { value >> 24, value >> 16, value >> 8, value };

	assert(width <= sizeof(bytes));
	return buf_append(buf, SPAN(bytes + sizeof(bytes) - width, width));
}

int buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;
	uint8_t *room;
	int len;

	va_start(args, format);
	len = vsnprintf(NULL, 0, format, args);
	va_end(args);
	if (len < 0)
		return -EINVAL;
	room = buf_reserve(buf, (size_t)len + 1);
	if (!room)
		return -ENOMEM;
	va_start(args, format);
	vsnprintf((char *)room, (size_t)len + 1, format, args);
	va_end(args);
	buf_commit(buf, len);
	return 0;
}

void buf_consume(struct buf *buf, size_t n)
{
	assert(n <= buf->len);
	buf->len -= n;
	buf->start = buf->len ? buf->start + n : 0;
}

void buf_done(struct buf *buf)
{
	release(buf);
	*buf = (struct buf){ .secret = buf->secret };
}
