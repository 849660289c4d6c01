/* A view of bytes that someone else owns, and the checked ways of reading one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct span {
	const uint8_t *ptr;
	size_t len;
};

#define SPAN(pointer, length) ((struct span){ (const uint8_t *)(pointer), (length) })
/* For "%.*s". */
#define SPAN_ARG(span) (int)(span).len, (const char *)(span).ptr

static inline struct span span_from(const char *text)
{
	return SPAN(text, strlen(text));
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

/* Moves the first n bytes of *in to *ret, which may be NULL. */
static inline bool span_take(struct span *in, size_t n, struct span *ret)
{
	if (n > in->len)
		return false;
	if (ret)
		*ret = SPAN(in->ptr, n);
	if (n > 0)
		*in = SPAN(in->ptr + n, in->len - n);
	return true;
}

/* Takes a big-endian number of at most four bytes. */
static inline bool span_take_be(struct span *in, size_t width, uint32_t *ret)
{
	struct span bytes;
	uint32_t value = 0;

	if (!span_take(in, width, &bytes))
		return false;
	for (size_t i = 0; i < width; i++)
		value = value << 8 | bytes.ptr[i];
	*ret = value;
	return true;
}

/* Takes the bytes before the first separator, and drops the separator. */
static inline bool span_take_until(struct span *in, uint8_t separator, struct span *ret)
{
	const uint8_t *found = in->ptr ? memchr(in->ptr, separator, in->len) : NULL;

	return found && span_take(in, found - in->ptr, ret) && span_take(in, 1, NULL);
}
