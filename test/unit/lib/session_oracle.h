/* What holds for lib/session.h on any bytes. jansson is the judge of what is UTF-8. */
#pragma once

#include "lib/session.h"

#include <assert.h>

static inline void check_text(struct span bytes)
{
	auto_json json_t *text = session_text(bytes);
	auto_json json_t *as_it_is =
		json_stringn(bytes.len ? (const char *)bytes.ptr : "", bytes.len);
	bool is_text = as_it_is && strlen(json_string_value(as_it_is)) == bytes.len;

	assert(text && strlen(json_string_value(text)) == json_string_length(text));
	assert(json_equal(text, as_it_is) == is_text);
	assert(json_string_length(text) >= bytes.len);
}

static inline ssize_t check_frame(struct span bytes)
{
	auto_frame struct session_frame frame = { 0 };
	auto_buf struct buf again = { 0 };
	struct session_frame unused;
	ssize_t len = session_decode(bytes, &frame, NULL);

	if (len <= 0)
		return len;
	assert((size_t)len <= bytes.len && (size_t)len == SESSION_HEADER + frame.bytes.len);
	assert(session_decode(SPAN(bytes.ptr, len - 1), &unused, NULL) == 0);
	if (frame.kind == SESSION_MESSAGE) {
		assert(json_text(frame.message, "type") &&
		       session_failure(frame.message, NULL) < 0);
	} else {
		assert(session_append_data(&again, frame.kind, frame.bytes) == 0);
		assert(span_equal(buf_span(&again), SPAN(bytes.ptr, len)));
	}
	return len;
}
