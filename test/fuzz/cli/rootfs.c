#include "test/fuzz/cli/checksums.h"
#include "test/unit/cli/copying.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What has passed must pass again, and come out as long. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf tar = { 0 }, once = { 0 }, twice = { 0 };

	buf_append(&tar, SPAN(data, size));
	mend_checksums(&tar);
	if (copy_in_pieces(buf_span(&tar), 700, &once, NULL) == 0) {
		assert(copy_in_pieces(buf_span(&once), 4096, &twice, NULL) == 0);
		assert(twice.len == once.len);
	}
	return 0;
}
