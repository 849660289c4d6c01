/*
 * A directory of things that are built once and shared: templates, or images. An entry is a
 * directory named by the digest of what it is made from. A job builds it under another name, and a
 * rename publishes it, so no entry is one that is still being written.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Ends the name of a directory that is being built or removed. */
#define STORE_DRAFT_SUFFIX ".draft"

struct store {
	const char *directory;
	const char *job_kind;
	/* For entries that a loss of power can spoil. One that is not whole is built again. */
	bool (*is_whole)(int entry);
	struct build *builds; /* oldest first */
	unsigned running;
};

/* On success, hold is a descriptor that keeps the entry from the collector; the callee copies it.
 */
typedef void store_fn(void *ctx, const char *path, int hold, const struct error *failure);

/*
 * Finds the entry for a description, or builds it. The job's input is the settings, plus "output",
 * the directory to fill, and "description". It gets a copy of fd, unless that is negative. fn is
 * called once, perhaps before this returns. With no fn, a build starts only if the store is idle.
 * One that has started goes on when nobody waits.
 */
void store_get(struct store *store, json_t *description, json_t *settings, int fd, store_fn *fn,
	       void *ctx);
void store_cancel(struct store *store, const void *ctx);
