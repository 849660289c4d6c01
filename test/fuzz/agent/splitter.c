#include "test/unit/agent/splitter_oracle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_splitting(SPAN(data, size), 1 + size % 13);
	return 0;
}
