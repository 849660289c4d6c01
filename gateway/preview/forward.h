/* Writes a viewer's request afresh, for the guest. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/http.h"

/* WebSocket is the one protocol that a connection may change to. */
bool forward_is_upgrade(const struct http_request *request);
/* The head, with none of Sunaba's credentials. The key and the id tell a sandbox's tokens. */
int forward_head(const struct http_request *request, const char *address, struct span key,
		 const char *id, struct buf *out);
/* A piece of a chunked body. No bytes make its end. */
int forward_chunk(struct span bytes, struct buf *out);
