/* Gets snapshots ready to run, with one job for all who want the same. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* The descriptors hold the snapshot and, unless only its disks are wanted, its runtime root. */
struct fetched {
	const char *directory;
	int hold, runtime_hold;
};

/* Exactly one of the two is set. The callee may take the descriptors. */
typedef void fetch_fn(void *ctx, struct fetched *fetched, const struct error *failure);

/*
 * For the restore of a plan, which has an id. fn, if any, is called once, perhaps before this
 * returns. A job goes on when nobody waits.
 */
void fetch_start(const json_t *plan, fetch_fn *fn, void *ctx);
void fetch_cancel(const void *ctx);
