/*
 * Bounds the requests that previews hold open. Most viewers are no callers, so the bounds are on
 * what they look at: a sandbox, a namespace, and all previews together.
 */
#pragma once

#include "lib/error.h"

#include <stdbool.h>

#define SEATS_FOR_INVITED 128
#define SEATS_FOR_ANONYMOUS 64

/* Zeroed, it is not taken. */
struct seat {
	struct tally *tallies[3];
};

/*
 * Fails with EAGAIN. Anonymous viewers have seats of their own, so that they cannot keep out those
 * with a credential, and all previews together leave a part of the connections to the API.
 */
int seat_take(struct seat *seat, const char *namespace, const char *id, bool anonymous,
	      unsigned max_connections, struct error *err);
void seat_leave(struct seat *seat);
