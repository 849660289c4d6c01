/*
 * Writes HTTP/1.1 afresh from what was parsed and judged. Framing and connection fields are always
 * our own, so no peer reads a boundary that another peer chose. No I/O; failures are -ENOMEM.
 */
#pragma once

#include "proxy/http_body.h"
#include "proxy/mask.h"
#include "proxy/policy.h"

/* What the policy needs to know of a request. host, port and tls are left to the caller. */
struct request rewrite_describe(const struct http_request *request);
int rewrite_request(const struct http_request *request, const struct permit *permit,
		    struct buf *out);

/* One body on its way through, and how its message is written. */
struct transfer {
	struct http_body body;
	bool chunked; /* as written */
	bool to_guest;
	bool guarded; /* as in struct permit */
	struct mask mask;
	bool done;
};

int rewrite_response(const struct http_response *response, const struct transfer *transfer,
		     bool close, struct buf *out);
/*
 * Moves body from in to out until in runs dry or out holds the limit. With at_end, no more will
 * come: a body that is not complete by then is -ECONNRESET, and a malformed one is -EBADMSG.
 */
int rewrite_body(struct transfer *transfer, struct buf *in, bool at_end, struct buf *out,
		 size_t limit, struct error *err);
/* A response of the proxy's own. */
int rewrite_refusal(unsigned status, const char *reason, bool to_head, bool close, struct buf *out);
