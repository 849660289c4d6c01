#include "test/unit/lib/base64_oracle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_base64(SPAN(data, size));
	return 0;
}
