/* However a stream is cut up, the splitter finds in it what session_decode() does. */
#pragma once

#include "agent/session/splitter.h"

#include <assert.h>
#include <sys/param.h>

/* Each byte behind its kind, and a mark for an empty frame, so that cuts leave no trace. */
static inline void transcribe(struct buf *out, enum session_kind kind, struct span bytes)
{
	if (bytes.len == 0)
		buf_append_be(out, 2, 0xff00 | kind);
	for (size_t i = 0; i < bytes.len; i++)
		buf_append_be(out, 2, kind << 8 | bytes.ptr[i]);
}

/* Returns how many whole frames the stream begins with. */
static inline size_t check_splitting(struct span stream, size_t step)
{
	auto_buf struct buf expected = { 0 }, seen = { 0 };
	struct splitter splitter = { 0 };
	struct span rest = stream, chunk;
	struct session_frame frame;
	struct piece piece, again;
	size_t frames = 0;
	ssize_t len;
	int r = 0;

	for (; (len = session_decode(rest, &frame, NULL)) > 0; frames++) {
		transcribe(&expected, frame.kind,
			   frame.message ? SPAN(rest.ptr, len) : frame.bytes);
		session_frame_done(&frame);
		span_take(&rest, len, NULL);
	}
	while (r == 0 && stream.len > 0 && span_take(&stream, MIN(step, stream.len), &chunk))
		while ((r = splitter_peek(&splitter, &chunk, &piece, NULL)) > 0) {
			r = splitter_peek(&splitter, &chunk, &again, NULL);
			assert(r > 0 && span_equal(piece.bytes, again.bytes));
			transcribe(&seen, piece.kind, piece.bytes);
			splitter_drop(&splitter, &chunk);
		}
	splitter_done(&splitter);
	/* It goes further: into data that is unfinished, and past a message that is no JSON. */
	assert(rest.len > 0 ? seen.len >= expected.len : seen.len == expected.len && r == 0);
	assert(expected.len == 0 ||
	       (seen.data && memcmp(expected.data, seen.data, expected.len) == 0));
	return frames;
}
