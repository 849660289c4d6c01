/* The list of a snapshot's files. Its digest stands for the whole snapshot. All of this blocks. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "node/bucket/sparse.h"

#define MANIFEST_DIGEST_SIZE DIGEST_SIZE
/* Jailed VMMs read a snapshot's files, each as a user of its own. */
#define MANIFEST_FILE_MODE 0444

/*
 * Makes a directory that the shim has filled into a snapshot: syncs and hashes its files, and then
 * writes the manifest. That has the fields of `head`, and "version", "sizeBytes" and "files".
 * The size counts the blocks that are not zeros, and leaves out images, which snapshots share.
 */
int manifest_seal(const char *directory, const json_t *head, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err);
/* Reads the manifest alone. Refuses a later version, and a malformed one. */
int manifest_load(const char *directory, json_t **ret, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err);
/* Reads every file. The message names one that is missing, truncated or altered. */
int manifest_verify(const char *directory, const json_t *manifest, struct error *err);

/* -EPROTONOSUPPORT for a later version, and -EBADMSG for a malformed one. No I/O. */
int manifest_parse(struct span text, json_t **ret, struct error *err);
/* An entry of "files". Returns false if it is malformed. */
bool manifest_entry_parse(const json_t *entry, struct sparse_summary *ret);
json_t *manifest_entry(const struct sparse_summary *summary);
/* -EBADMSG unless the file is as its entry says. */
int manifest_verify_file(int dirfd, const char *name, const struct sparse_summary *wanted,
			 struct error *err);
/* Puts the manifest in place, and syncs it and the directory. */
int manifest_write(int dirfd, struct span text, struct error *err);
