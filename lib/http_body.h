/* Finds the data in an HTTP/1.1 body, and its end, as the bytes arrive. No I/O. */
#pragma once

#include "lib/http.h"

struct http_body {
	enum {
		BODY_AT_DATA,
		BODY_AT_CHUNK_SIZE,
		BODY_AT_CHUNK_END,
		BODY_AT_TRAILERS
	} position;
	enum http_framing framing;
	uint64_t remaining;
};

enum http_body_event {
	HTTP_BODY_WAIT, /* for more bytes; a body that lasts until the close never gets further */
	HTTP_BODY_DATA,
	HTTP_BODY_END
};

struct http_body http_body_start(const struct http_message *message);
/* Takes what it can use from *in. Returns an event, with its output, or a negative errno. */
int http_body_read(struct http_body *body, struct span *in, struct span *ret_data,
		   struct http_fields *ret_trailers, struct error *err);
/* Gives back the end of the latest data, which the caller must present again. */
void http_body_unread(struct http_body *body, size_t len);
