#include "test/unit/cli/copying.h"

#include <assert.h>

#define BLOCK 512
#define CHECKSUM 148
#define MAGIC 257

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Or hardly any mutation of a header would get past its checksum. */
static void mend_checksum(uint8_t *header)
{
	unsigned sum = 0;

	memset(header + CHECKSUM, ' ', 8);
	for (size_t i = 0; i < BLOCK; i++)
		sum += header[i];
	for (int i = 5; i >= 0; i--, sum /= 8)
		header[CHECKSUM + i] = '0' + sum % 8;
	header[CHECKSUM + 6] = '\0';
}

/* What has passed must pass again, and come out as long. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf tar = { 0 }, once = { 0 }, twice = { 0 };

	buf_append(&tar, SPAN(data, size));
	for (size_t at = 0; at + BLOCK <= tar.len; at += BLOCK)
		if (memcmp(tar.data + at + MAGIC, "ustar", strlen("ustar")) == 0)
			mend_checksum(tar.data + at);
	if (copy_in_pieces(buf_span(&tar), 700, &once, NULL) == 0) {
		assert(copy_in_pieces(buf_span(&once), 4096, &twice, NULL) == 0);
		assert(twice.len == once.len);
	}
	return 0;
}
