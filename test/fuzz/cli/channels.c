#include "cli/kube/channels.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is the answer to an upgrade if it has a head, and then frames. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct upgrade_answer answer = { .rest = SPAN(data, size) };
	struct channels channels;

	channels_parse_upgrade(answer.rest, "dGhlIHNhbXBsZSBub25jZQ==", &answer);
	if (channels_init(&channels) < 0)
		return 0;
	channels.forwards = size % 4 == 3;
	if (channels_feed(&channels, answer.rest, NULL) == 0) {
		assert(channels.out.len + channels.errors.len + channels.status.len <= size);
		assert(channels_exit_status(&channels, NULL) <= UINT8_MAX);
	}
	channels_done(&channels);
	return 0;
}
