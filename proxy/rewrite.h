/*
 * Writes HTTP/1.1 afresh from what was parsed and judged. Framing and connection fields are always
 * our own, so no peer reads a boundary that another peer chose. No I/O; failures are -ENOMEM.
 */
#pragma once

#include "lib/buf.h"
#include "lib/http.h"

/* The body is to be chunked if the message's framing says so. */
int rewrite_request(const struct http_request *request, struct buf *out);
int rewrite_response(const struct http_response *response, bool chunked, bool close,
		     struct buf *out);
int rewrite_data(struct span data, bool chunked, struct buf *out);
int rewrite_last_chunk(const struct http_fields *trailers, struct buf *out);
