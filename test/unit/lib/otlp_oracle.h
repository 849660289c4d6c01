/* What holds of OTLP's parsers and encoder for any bytes at all. jansson judges what is UTF-8. */
#pragma once

#include "lib/otlp/message.h"
#include "lib/otlp/secret.h"
#include "lib/otlp/trace_context.h"
#include "lib/utf8.h"

#include <assert.h>

static inline bool jansson_takes(struct span text)
{
	auto_json json_t *string = json_stringn(text.len ? (const char *)text.ptr : "", text.len);

	return string;
}

static inline void check_string(struct span bytes)
{
	auto_wire struct wire wire = { 0 };
	struct wire_field field;
	struct span rest;

	wire_string(&wire, 300, bytes);
	rest = buf_span(&wire.buf);
	assert(wire_take(&rest, &field) && field.number == 300 && rest.len == 0);
	assert(jansson_takes(field.bytes));
	assert(utf8_is_valid(bytes) == jansson_takes(bytes));
	assert(utf8_is_valid(bytes) == span_equal(field.bytes, bytes));
}

static inline bool is_printable_text(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return !*text;
}

static inline void check_replies(struct span bytes)
{
	struct otlp_outcome taken = otlp_judge(200, "application/x-protobuf", bytes);
	struct otlp_outcome refused = otlp_judge(400, "application/x-protobuf", bytes);

	assert(taken.fate == OTLP_TAKEN && taken.rejected <= INT64_MAX);
	assert(refused.fate == OTLP_REFUSED && refused.why.code);
	assert(is_printable_text(taken.why.message) && is_printable_text(refused.why.message));
}

static inline void check_headers(struct span bytes)
{
	struct otlp_secret secret = { 0 };

	otlp_secret_add_headers(&secret, bytes, NULL);
	for (char **each = secret.headers.items; each && *each; each++)
		assert(is_printable_text(*each) && strstr(*each, ": ") > *each);
	otlp_secret_done(&secret);
}

static inline void check_context(struct span bytes)
{
	auto_free char *text = strndup(bytes.len ? (const char *)bytes.ptr : "", bytes.len);
	struct trace_context context = trace_context_of(text);

	assert(trace_context_is_top(&context));
	if (trace_context_parse(text, &context))
		assert(!trace_context_is_top(&context) && strlen(text) >= 55);
}

static inline void otlp_check_all(struct span bytes)
{
	check_string(bytes);
	check_replies(bytes);
	check_headers(bytes);
	check_context(bytes);
}
