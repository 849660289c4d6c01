/* A growable queue of bytes. Zeroed, it is empty. Its user sets the ceiling. */
#pragma once

#include "lib/scope.h"
#include "lib/span.h"

struct buf {
	uint8_t *data;
	size_t start, len, capacity;
	bool secret; /* wipe memory before releasing it */
};

static inline struct span buf_span(const struct buf *buf)
{
	return buf->data ? SPAN(buf->data + buf->start, buf->len) : SPAN(NULL, 0);
}

/* Returns room for n more bytes, or NULL. buf_commit() then says how many were written. */
uint8_t *buf_reserve(struct buf *buf, size_t n);
void buf_commit(struct buf *buf, size_t n);

int buf_append(struct buf *buf, struct span bytes);
int buf_append_be(struct buf *buf, size_t width, uint32_t value);
int buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);

/* Drops the first n bytes. Spans into the buffer stay valid until it next grows. */
void buf_consume(struct buf *buf, size_t n);
/* Releases the memory. The buffer can be used again. */
void buf_done(struct buf *buf);

#define auto_buf __attribute__((cleanup(buf_done)))
