/* What holds of base64 for any input, with OpenSSL's encoder as the reference. */
#pragma once

#include "lib/base64.h"
#include "lib/scope.h"

#include <assert.h>
#include <openssl/evp.h>

static inline bool decodes_to(int (*decode)(struct span, struct buf *), struct span text,
			      struct span bytes)
{
	auto_buf struct buf back = { 0 };

	return decode(text, &back) == 0 && span_equal(buf_span(&back), bytes);
}

static inline void check_base64(struct span input)
{
	auto_buf struct buf usual = { 0 }, url = { 0 }, bytes = { 0 }, again = { 0 };
	auto_free uint8_t *expected = malloc(BASE64_LENGTH(input.len) + 1);
	int len = EVP_EncodeBlock(expected, input.ptr, (int)input.len);

	base64_encode(input, &usual);
	base64_encode_url(input, &url);
	assert(span_equal(buf_span(&usual), SPAN(expected, len)));
	assert(decodes_to(base64_decode, buf_span(&usual), input));
	assert(decodes_to(base64_decode_url, buf_span(&url), input));
	assert(decodes_to(base64_decode_loosely, buf_span(&usual), input));
	assert(decodes_to(base64_decode_loosely, buf_span(&url), input));

	if (base64_decode_url(input, &bytes) == 0) {
		base64_encode_url(buf_span(&bytes), &again);
		assert(span_equal(buf_span(&again), input));
	}
	base64_decode(input, &bytes);
	base64_decode_loosely(input, &bytes);
}
