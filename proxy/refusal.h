/* A response of the proxy's own, in any version of HTTP. No I/O. */
#pragma once

#include "lib/http.h"

/* It points into itself. */
struct refusal {
	struct http_response response;
	struct span body;
	char text[1024];
};

void refusal_make(struct refusal *ret, unsigned status, const char *reason);
/* For a request that could not be read. */
unsigned refusal_status(const struct error *err);
