/* A connection's first bytes, as a client's and as a server's. */
#include "shim/inbound_probe_wire.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf answer = { 0 };
	struct span in = SPAN(data, size);
	size_t ack = probe_find_ack(in);
	struct probe_request request;

	assert(ack == 0 || ack + PROBE_ACK_SIZE <= size);
	assert(probe_parse_response(PROBE_HTTP, in) != PROBE_MORE || size < PROBE_MAX_RESPONSE);
	assert(probe_parse_response(PROBE_GRPC, in) != PROBE_MORE || size < PROBE_MAX_RESPONSE);
	if (probe_parse_request(in, &request) != PROBE_YES)
		return 0;
	probe_is_for_path(request.target, "/a b%2f?c#d");
	assert(probe_answer(&request, &answer) == 0);
	assert(probe_parse_response(request.kind, buf_span(&answer)) == PROBE_YES);
	assert(probe_parse_request(SPAN(data, size / 2), &request) != PROBE_NO);
	return 0;
}
