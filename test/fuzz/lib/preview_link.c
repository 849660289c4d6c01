#include "lib/preview_link.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct preview_link link = { .id = "0011223300112233445566778899aabbccddeeff",
				     .port = 3000 };
	struct span key = span_from("0123456789abcdef0123456789abcdef");
	char signature[PREVIEW_LINK_SIZE];

	/* A link has one spelling. */
	if (preview_link_verify(key, SPAN(data, size), &link) == 0) {
		assert(preview_link_sign(key, &link, signature) == 0);
		assert(span_equal(span_from(signature), SPAN(data, size)));
	}
	return 0;
}
