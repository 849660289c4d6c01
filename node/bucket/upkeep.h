/* The operator's commands that go through the whole bucket. Each prints what it finds or does. */
#pragma once

#include "node/bucket/bucket.h"

/* Writes, lists, reads and deletes an object of its own. */
int upkeep_check(struct bucket *bucket, struct error *err);
/* Puts every object under the current key. */
int upkeep_rekey(struct bucket *bucket, struct error *err);
/* Removes unfinished uploads, and the images and runtime roots that no snapshot has. */
int upkeep_collect(struct bucket *bucket, int64_t grace_seconds, bool dry_run, struct error *err);

/*
 * The manifests, oldest first and less their "files", of one namespace or, for NULL, of all. It
 * logs and counts those that cannot be read.
 */
int upkeep_manifests(struct bucket *bucket, const char *namespace, json_t **ret,
		     unsigned *ret_unreadable, struct error *err);
