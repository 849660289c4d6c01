/* The guest's copy of a file or a tree that kubelet writes. */
#pragma once

#include "lib/guest.h"
#include "shim/guest.h"

/* A mirror stops sending once about this much is unanswered. */
#define MIRROR_WINDOW (4 * GUEST_CHUNK_SIZE)

/* Of a pod's mirrors, this many send at once, and the others wait their turn. */
#define MIRRORS_MAX_ROUNDS 8
/* What they may remember between them, counting each path and MIRRORS_ENTRY_COST. */
#define MIRRORS_MAX_BYTES (32 << 20)
#define MIRRORS_ENTRY_COST 256

/* All of one pod's. Its author chooses how many there are, so their limits are in common. */
struct mirrors;
struct mirror;

/*
 * The copy has caught up with every refresh so far, or has failed to. After a failure that may
 * pass, the mirror tries again by itself. No mirror may be freed from here.
 */
typedef void mirror_fn(void *ctx, struct mirror *mirror, const struct error *failure);

/* The constructors return NULL if out of memory. */
struct mirrors *mirrors_new(struct guest *guest, mirror_fn *settled, void *ctx);
/* After each of its mirrors. */
void mirrors_free(struct mirrors *mirrors);

/* The target's parent must exist in the guest. */
struct mirror *mirror_new(struct mirrors *mirrors, const char *source, const char *target);
/* The target is another pod's copy, which containers have mounted. All of it is to be replaced. */
void mirror_inherit(struct mirror *mirror);
/* Leaves the copy as it is. */
void mirror_free(struct mirror *mirror);
/* Sends whatever the copy lacks. The callback may come before this returns. */
void mirror_refresh(struct mirror *mirror);
