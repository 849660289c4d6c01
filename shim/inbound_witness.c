#include "shim/inbound_witness.h"

#include <sys/param.h>

/* Without memory the connection is not recognised, and so only keeps the pod awake. */
static void keep(struct buf *kept, size_t max, struct span bytes)
{
	buf_append(kept, SPAN(bytes.ptr, MIN(bytes.len, max - kept->len)));
}

void witness_hear(struct witness *witness, bool from_client, struct span bytes, int64_t now_ms)
{
	if (from_client && bytes.len == 0) {
		witness->client_ended = true;
		witness->client_lingered = now_ms - witness->began_ms > PROBE_PATIENCE_MS;
	} else if (from_client) {
		keep(&witness->request, PROBE_MAX_REQUEST, bytes);
	} else if (!witness->client_ended || witness->request.len == 0) {
		/* An answer that comes after kubelet has given up is no answer. */
		keep(&witness->response, PROBE_MAX_RESPONSE, bytes);
	}
}

bool witness_testify(const struct witness *witness, struct probes *probes, uint16_t port)
{
	struct probe_request request;
	bool passed;

	/* A server that speaks first gets as far as its banner. */
	if (witness->request.len == 0)
		return probes_have(probes, PROBE_TCP, port) && !witness->client_lingered &&
		       witness->client_ended && witness->response.len < PROBE_MAX_RESPONSE;
	if (probe_parse_request(buf_span(&witness->request), &request) != PROBE_YES) {
		/* A gRPC server that hangs does not even get to see the request. */
		if (request.kind == PROBE_GRPC && witness->response.len == 0)
			probes_record(probes, port, &request, false);
		return false;
	}
	passed = probe_parse_response(request.kind, buf_span(&witness->response)) == PROBE_YES;
	return probes_record(probes, port, &request, passed) && passed;
}

void witness_done(struct witness *witness)
{
	buf_done(&witness->request);
	buf_done(&witness->response);
}
