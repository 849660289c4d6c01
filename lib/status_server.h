/* Plain HTTP for probes and scrapes: one GET for each connection, from anyone who can reach it. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

struct status_reply {
	const char *status; /* "404 Not Found" unless it is changed */
	const char *type;
	struct span body; /* is copied */
};

struct status_server;
/* The path has no query. */
typedef void status_fn(void *ctx, struct span path, struct status_reply *reply);

int status_server_new(unsigned port, status_fn *fn, void *ctx, struct status_server **ret,
		      struct error *err);
void status_server_free(struct status_server *server);
