/* Moves one HTTP/1.1 body from a reader's buffer to a writer's, framed afresh. No I/O. */
#pragma once

#include "lib/http_body.h"
#include "proxy/exchange.h"

struct transfer {
	struct http_body body;
	bool chunked; /* as written */
	bool to_guest;
	bool done;
};

/*
 * Goes on until in runs dry or out holds the limit. With at_end, no more will come: a body that is
 * not complete by then is -ECONNRESET, and a malformed one is -EBADMSG.
 */
int transfer_move(struct transfer *transfer, struct exchange *exchange, struct buf *in, bool at_end,
		  struct buf *out, size_t limit, struct error *err);
