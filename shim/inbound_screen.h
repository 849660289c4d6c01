/* While the guest is away: answers a connection if it is a probe, and otherwise hands it back. */
#pragma once

#include "shim/inbound_site.h"

struct screen;
/*
 * Gets the client's socket to own, and what has been read from it, which it may take. The socket
 * is negative if the connection was a probe, or is lost. It may free the screen.
 */
typedef void screen_fn(void *ctx, int client, struct buf *said);

/* Takes the socket, also when it fails and returns NULL. The callback comes once, and later. */
struct screen *screen_new(struct inbound_site *site, int client, uint16_t port, screen_fn *fn,
			  void *ctx);
void screen_free(struct screen *screen);
