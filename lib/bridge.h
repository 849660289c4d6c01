/* Joins two connections, TCP or unix, so that each peer seems to talk to the other. */
#pragma once

#include "lib/pacer.h"
#include "lib/span.h"

struct bridge;
/* Both directions are over, and nothing is left to deliver. The owner still frees the bridge. */
typedef void bridge_done_fn(void *ctx);
/* Sees bytes that have been passed on, and then none for the stream's end, however that came. */
typedef void bridge_observer_fn(void *ctx, bool from_a, struct span bytes);

/* Takes both descriptors, also when it fails and returns NULL. */
struct bridge *bridge_new(struct pacer *pacer, int a, int b, bridge_done_fn *done, void *ctx);
void bridge_observe(struct bridge *bridge, bridge_observer_fn *fn);
/* A peer whose stream is incomplete gets a reset, so that it cannot take it for a whole one. */
void bridge_free(struct bridge *bridge);
