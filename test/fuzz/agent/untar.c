#include "test/unit/agent/untar_oracle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct untar_member member;
	auto_free uint8_t *mended = malloc(size ?: 1);

	memcpy(mended, data, size);
	mend_checksums(mended, size);
	untar_checked(SPAN(mended, size), &member);
	return 0;
}
