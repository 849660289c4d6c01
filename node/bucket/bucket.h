/*
 * The operator's S3 bucket. All of this blocks, and is for jobs. A call gives up once the server
 * has made no progress for a while, and a repeat goes on from the parts that are done.
 *
 * -ENOENT means that the thing is not there, -EBADMSG that it is damaged, -ENOKEY that none of
 * the keys opens it, and -EPROTONOSUPPORT that a later release wrote it. Other failures may pass.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* A mounted Secret, which may be missing or change. */
#define BUCKET_DIRECTORY "/etc/sunaba/bucket"

struct bucket;

/* Whether the operator has named one. The daemon may call this. */
bool bucket_is_configured(const char *settings_directory);
int bucket_open(const char *settings_directory, struct bucket **ret, struct error *err);
void bucket_free(struct bucket *bucket);
DEFINE_CLEANUP(struct bucket *, bucket_free)

/* Stores a sealed snapshot, and its images and runtime root unless they are there. The root may be
 * NULL. */
int bucket_upload(struct bucket *bucket, const char *directory, const char *runtime_root,
		  struct error *err);
/* The manifest alone. */
int bucket_describe(struct bucket *bucket, const char *namespace, const char *id, json_t **ret,
		    char *ret_digest, struct error *err);
/* Fills a directory that exists, and may hold an earlier attempt. The result is verified. */
int bucket_download(struct bucket *bucket, const char *namespace, const char *id,
		    const char *directory, struct error *err);
/* Empties a directory that exists, and fills it. The result is verified and synced. */
int bucket_download_runtime(struct bucket *bucket, const char *runtime_id, const char *directory,
			    struct error *err);
/* Also removes an upload that never finished. Nothing to remove is no failure. */
int bucket_delete(struct bucket *bucket, const char *namespace, const char *id, struct error *err);

/* `sunaba-node bucket VERB`, the operator's commands. */
int bucket_main(int argc, char **argv, struct error *err);
