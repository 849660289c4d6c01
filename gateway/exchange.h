/* What server.c, which reads requests, shares with request.c, which answers them. */
#pragma once

#include "gateway/request.h"
#include "lib/loop.h"
#include "lib/stream.h"

#include <netinet/in.h>

/* Something that must not outlive a request. `ended` is called once it is off the list. */
struct request_hook {
	void (*ended)(struct request_hook *hook);
	struct request_hook *prev, *next;
};

struct exchange {
	struct request request;
	struct connection *connection; /* NULL once the client has gone */
	struct stream *stream;	       /* likewise */
	struct buf head;	       /* what the request's spans point into */
	char address[INET6_ADDRSTRLEN];

	const struct request_handler *handler;
	bool held;
	bool expects_continue; /* and has yet to get it */
	bool body_done;
	struct timer *farewell;

	struct buf fields; /* of the answer */
	bool spoilt, dated, begun, chunked, silent, tunnel;
	bool closes;	   /* no request can follow this one */
	int64_t remaining; /* of the length that was announced, if any */

	void (*state_done)(void *state);
	struct request_hook *hooks;
};

static inline struct exchange *exchange_of(const struct request *request)
{
	return (struct exchange *)request;
}

/* ---- request.c ---- */

/* Fills in the request from a head that is whole. */
int exchange_read_head(struct exchange *exchange, struct span head, struct error *err);
struct exchange *exchange_new(struct gateway *gateway);
/* The client is no longer there. */
void exchange_orphan(struct exchange *exchange);

void request_add_hook(struct request *request, struct request_hook *hook);
void request_remove_hook(struct request *request, struct request_hook *hook);
/* Fails it for the client. Its handler sees a client that has gone. */
void request_dismiss(struct request *request, const struct error *why);

/* ---- server.c ---- */

/* What the exchange wants to read may have changed. */
void connection_attend(struct connection *connection);
/* The exchange has said all that it will. */
void connection_release(struct connection *connection, bool closes);
/* For a server that waits for the last exchange to end. */
void server_count_exchanges(struct server *server, int change);
