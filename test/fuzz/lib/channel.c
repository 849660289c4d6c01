#include "lib/channel.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *body = NULL;
	struct error err;
	size_t n_fds;
	ssize_t len = channel_decode(SPAN(data, size), 4096, &body, &n_fds, &err);

	if (len > 0)
		assert((size_t)len <= size && n_fds <= STREAM_MAX_FDS && json_text(body, "type"));
	else
		assert(!body);
	return 0;
}
