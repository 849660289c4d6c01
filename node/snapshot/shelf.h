/*
 * The snapshots on this node's disk. The name of a directory tells how far its snapshot has come,
 * and only a rename changes that, so a kill leaves nothing in between.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#include <limits.h>

/* What follows the id in a name. A draft has a time before its suffix, and a download a tenant. */
#define SHELF_STORED ""
#define SHELF_UNSENT ".unsent"	 /* a final capture that counts only once it is in the bucket */
#define SHELF_PARTIAL ".partial" /* a download */
#define SHELF_FAILED ".failed"	 /* a file, with the cause */

#define SHELF_ID_SIZE 65

struct path {
	char text[PATH_MAX];
};

/* What these refuse must not become part of a path. They accept NULL. */
bool shelf_is_id(const char *id);
bool shelf_is_namespace(const char *name);
bool shelf_is_runtime(const char *id);

struct path path_of(const char *format, ...) PRINTF(1, 2);
struct path shelf_path(const char *id, const char *suffix);
struct path shelf_runtime_path(const char *runtime);
bool shelf_has(const char *id);

/* The bytes that are free beyond the reserve. Negative once that has been eaten into. */
int64_t shelf_room(void);
int shelf_no_room(struct error *err);

/* The fields of a manifest that are reported, with its digest and namespace. */
int shelf_summarize(const json_t *manifest, const char *digest, json_t **ret, struct error *err);
/* The inode, size and time of the manifest and of each file that is a key of files. */
json_t *shelf_stamp(int directory, json_t *files);

/* ---- These block ---- */

/* Like hold_directory(), but waits out the moment for which the collector looks at it. */
int shelf_hold(const char *path, int *ret_fd, struct error *err);
/* Renames within a directory, so that a power cut cannot undo it. flags are renameat2()'s. */
int shelf_rename(const char *directory, const char *from, const char *to, unsigned flags,
		 struct error *err);
/* Writes a small file in the same way. */
int shelf_write(const char *directory, const char *name, const json_t *content, struct error *err);
/* -EBUSY while it is held. Once this has begun the directory is no snapshot, whatever follows. */
int shelf_remove(const char *path, struct error *err);
