/* Whoever can write to a claim chooses its descriptor. One that is refused has a cause. */
#include "shim/disk_image.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error err = { 0 };
	int r = disk_image_check_descriptor(SPAN(data, size), &err);

	assert(r == -err.code && (r == 0 || *err.message));
	return 0;
}
