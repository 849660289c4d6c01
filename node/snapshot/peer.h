/* An attached shim, as far as snapshots go. */
#pragma once

#include "lib/budget.h"
#include "lib/channel.h"
#include "node/snapshot/shelf.h"

struct peer {
	struct channel *channel; /* borrowed */
	char *uid;
	unsigned index; /* of its tap: the same when it dials again, and no other live shim's */
	json_t *plan;	/* NULL until it has one */

	char held[SHELF_ID_SIZE]; /* the final capture whose verdict it is owed, or "" */
	struct capture *capture;  /* the one that has the pod to itself */

	json_t *restored; /* the plan's restore, as it was when the snapshot was handed over */
	int runtime_hold;
	struct budget notices;
	struct peer *prev, *next;
};

/* Oldest first. */
extern struct peer *peers;

struct peer *peer_new(struct channel *channel, const char *uid, unsigned index);
void peer_free(struct peer *peer);
/* The pod's latest shim. */
struct peer *peer_find(const char *uid);
/* For an Event on the pod. Past a rate, it is dropped. */
void peer_notice(struct peer *peer, const char *reason, const char *message, bool warning);
