/* The server's end of a WebSocket (RFC 6455), by wslay. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/http.h"
#include "lib/websocket_key.h"

#define SOCKET_VERSION "13"
#define SOCKET_MAX_MESSAGE (64 << 10)

struct socket {
	/* A whole message. A failure ends socket_feed(). */
	int (*message)(void *ctx, bool is_text, struct span bytes, struct error *err);
	void *ctx;
	/* What is to be sent, which its user takes. */
	struct buf output;

	struct wslay_event_context *frames;
	struct span input;
	struct error *err;
	int failure;
};

/* Checks that a request opens one with that subprotocol, and gives its Sec-WebSocket-Accept. */
int socket_accept(const struct http_request *request, const char *subprotocol,
		  char out[WEBSOCKET_ACCEPT_LEN + 1], struct error *err);

/* Given the first two members, with the rest zeroed. */
int socket_init(struct socket *socket);
void socket_done(struct socket *socket);

/* Fails with ESHUTDOWN once the peer has closed, or broken the protocol; `output` says so to it. */
int socket_feed(struct socket *socket, struct span bytes, struct error *err);
int socket_send(struct socket *socket, bool is_text, struct span bytes);
int socket_ping(struct socket *socket);
int socket_close(struct socket *socket);
