/* WebSocket (RFC 6455) through inspection: its handshake, and then its frames. No I/O. */
#pragma once

#include "lib/http.h"
#include "lib/websocket_key.h"
#include "proxy/mask.h"

/*
 * The origin gets a key of the proxy's. So a guest that can choose what some origin answers still
 * cannot forge the 101 that would end inspection.
 */
struct handshake {
	char guest_accept[WEBSOCKET_ACCEPT_LEN + 1];
	char key[WEBSOCKET_KEY_LEN + 1];
};

/* Returns 1 for a valid handshake, and 0 if the request does not ask for a WebSocket. */
int websocket_check_request(const struct http_request *request, struct error *err);
/* These two come after the fields of one hop are removed. With plain, no extension is agreed. */
int websocket_offer(struct handshake *handshake, bool plain, struct http_fields *fields);
void websocket_accept(const struct handshake *handshake, struct http_fields *fields);
/* Of a 101, as it came. */
int websocket_check_response(const struct handshake *handshake, bool plain,
			     const struct http_response *response, struct error *err);

/* One direction. Zeroed, it is at the start. */
struct frames {
	uint64_t remaining; /* of the payload */
	uint8_t opcode;	    /* for the next fragment that is written */
	bool in_frame, in_message, final, fragmented;
};

/* Each takes what it can from *in. What is not a frame is -EBADMSG. */
int websocket_from_guest(struct frames *frames, struct span *in, struct buf *out);
/* Masks each message, also across its fragments. */
int websocket_from_origin(struct frames *frames, struct mask *mask, struct span *in,
			  struct buf *out);
