/*
 * Files on their way to or from the bucket: their packed forms, one after another in the order of
 * their names, cut into parts. The same files always give the same parts, whichever node cuts them.
 */
#pragma once

#include "node/bucket/names.h"
#include "node/bucket/object.h"

struct pack {
	char folder[NAME_SIZE];
	char digest[DIGEST_SIZE]; /* stands for the files, in the name of each part */
	int dirfd;		  /* where they are */
	struct pack_file {
		const char *path; /* not copied */
		struct sparse_summary summary;
		mode_t mode;
	} * files;
	size_t count;
	uint64_t blocks;
};

/* Takes an entry as the manifest has them. Files may be added in any order. */
int pack_add(struct pack *pack, const char *path, const json_t *entry, mode_t mode,
	     struct error *err);
void pack_done(struct pack *pack);

#define auto_pack __attribute__((cleanup(pack_done)))

/* Whether each part is among the folder's objects. */
bool pack_is_listed(const struct pack *pack, const json_t *objects);
/* Checks the files, and stores each part that is not among those objects under the current key. */
int pack_upload(struct bucket *bucket, const struct pack *pack, const json_t *objects,
		struct error *err);
/* Goes on from an earlier attempt. On success the files are verified, and on the disk. */
int pack_download(struct bucket *bucket, const struct pack *pack, struct error *err);
