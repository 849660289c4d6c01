#include "controller/health.h"

static void answer(void *ctx, struct span path, struct status_reply *reply)
{
	const bool *ready = ctx;

	if (span_equal(path, span_from("/healthz")))
		reply->status = "200 OK";
	else if (span_equal(path, span_from("/readyz")))
		reply->status = *ready ? "200 OK" : "503 Service Unavailable";
}

int health_new(unsigned port, bool *ready, struct status_server **ret, struct error *err)
{
	return status_server_new(port, answer, ready, ret, err);
}
