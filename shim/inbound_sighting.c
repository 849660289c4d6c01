#include "shim/inbound_sighting.h"

#include <sys/param.h>

/* Without memory the connection is not recognised, and so only keeps the pod awake. */
static void keep(struct buf *kept, size_t max, struct span bytes)
{
	buf_append(kept, SPAN(bytes.ptr, MIN(bytes.len, max - kept->len)));
}

void sighting_hear(struct sighting *sighting, bool from_client, struct span bytes, int64_t now_ms)
{
	if (from_client && bytes.len == 0) {
		sighting->client_ended = true;
		sighting->client_lingered = now_ms - sighting->began_ms > PROBE_PATIENCE_MS;
	} else if (from_client) {
		keep(&sighting->request, PROBE_MAX_REQUEST, bytes);
	} else if (!sighting->client_ended || sighting->request.len == 0) {
		/* An answer that comes after kubelet has given up is no answer. */
		keep(&sighting->response, PROBE_MAX_RESPONSE, bytes);
	}
}

bool sighting_conclude(const struct sighting *sighting, struct probes *probes, uint16_t port)
{
	struct probe_request request;
	bool passed;

	/* A server that speaks first gets as far as its banner. */
	if (sighting->request.len == 0)
		return probes_have(probes, PROBE_TCP, port) && !sighting->client_lingered &&
		       sighting->client_ended && sighting->response.len < PROBE_MAX_RESPONSE;
	if (probe_parse_request(buf_span(&sighting->request), &request) != PROBE_YES) {
		/* A gRPC server that hangs does not even get to see the request. */
		if (request.kind == PROBE_GRPC && sighting->response.len == 0)
			probes_record(probes, port, &request, false);
		return false;
	}
	passed = probe_parse_response(request.kind, buf_span(&sighting->response)) == PROBE_YES;
	return probes_record(probes, port, &request, passed) && passed;
}

void sighting_done(struct sighting *sighting)
{
	buf_done(&sighting->request);
	buf_done(&sighting->response);
}
