#include "test/unit/lib/session_oracle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span rest = SPAN(data, size);
	ssize_t len;

	check_text(rest);
	while ((len = check_frame(rest)) > 0)
		span_take(&rest, len, NULL);
	return 0;
}
