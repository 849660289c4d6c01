#include "agent/keystore.h"
#include "agent/export_trust.h"

#include <assert.h>

#define PEM "-----BEGIN CERTIFICATE-----\nb3VycyEh\n-----END CERTIFICATE-----\n"
#define ANOTHER "-----BEGIN CERTIFICATE-----\nbW9yZSEh\n-----END CERTIFICATE-----\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is both a store and, for the PEM decoder, a text. What is written must read again. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf once = { 0 }, twice = { 0 }, other = { 0 }, cleaned = { 0 };
	auto_free char *text = strndup((const char *)data, size);

	if (keystore_add(SPAN(data, size), PEM, &once) > 0) {
		assert(once.len > size / 2);
		assert(keystore_add(buf_span(&once), PEM, &twice) == 0);
		assert(keystore_add(buf_span(&once), ANOTHER, &twice) >= 0);
		if (keystore_remove(buf_span(&once), PEM, &cleaned) > 0)
			assert(cleaned.len <= size);
		buf_done(&cleaned);
	}
	if (export_untrust_content(PEM, SPAN(data, size), &cleaned) > 0)
		assert(cleaned.len < size);
	if (text)
		keystore_add(SPAN(data, size), text, &other);
	return 0;
}
