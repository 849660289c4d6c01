/*
 * The life of a folder in the bucket. An upload relies on objects that it finds there, while the
 * collector removes those that nothing refers to. Each writes its own mark and then looks for the
 * other's, so at least one of them gives way. All times are by the server's clock.
 */
#pragma once

#include "node/bucket/names.h"
#include "node/bucket/object.h"

/* For an upload. Lists the folder, and keeps the collector from it for its grace period. */
int folder_claim(struct bucket *bucket, const char *folder, json_t **ret_objects,
		 struct error *err);
/* Whether an object of a listing is a manifest, or was written since then, in Unix seconds. */
bool folder_is_kept_by(const struct name *name, const json_t *time, int64_t since);
/* Removes the folder unless such an object keeps it. Returns 1 if it did, or else 0. */
int folder_collect(struct bucket *bucket, const char *folder, int64_t grace_seconds,
		   struct error *err);
/* Removes a snapshot's folder, the manifest first. */
int folder_delete(struct bucket *bucket, const char *folder, struct error *err);
