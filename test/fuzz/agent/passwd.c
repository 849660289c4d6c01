#include "test/unit/agent/passwd_oracle.h"

#include <stddef.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_passwd(SPAN(data, size));
	return 0;
}
