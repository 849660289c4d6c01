/* Taking one snapshot: waits for the pod's shim and for a turn, has a draft filled, and seals it.
 */
#pragma once

#include "node/snapshot/peer.h"

struct capture;
/*
 * Called once, and never from within another function here. A failure may have left the snapshot
 * on the shelf. The result is that of the seal job.
 */
typedef void capture_done_fn(void *ctx, json_t *result, const struct error *failure);

struct capture *capture_start(const char *id, json_t *order, capture_done_fn *fn, void *ctx);
/* Until then, nothing of it is on the disk. */
bool capture_has_begun(const struct capture *capture);
/* Hurries it to its end. A shim that is writing is left to finish. */
void capture_abandon(struct capture *capture);
/* Only after the callback. It has the pod and its turn until then. */
void capture_free(struct capture *capture);

/* The shim has a new plan, or has had its verdict. */
void captures_peer_changed(const struct peer *peer);
void captures_peer_gone(struct peer *peer);
