/*
 * Requests to the bucket's server, on one connection. Names are without the operator's prefix. Each
 * call blocks, and repeats a request a few times if its failure may pass.
 */
#pragma once

#include "lib/json.h"
#include "node/bucket/settings.h"

#define S3_ETAG_SIZE 128

struct s3;

/* The settings must outlive it. */
int s3_new(const struct bucket_settings *settings, struct s3 **ret, struct error *err);
void s3_free(struct s3 *s3);

/* Replaces what *out holds. -ENOENT, or -EBADMSG past max. ret_etag may be NULL, or become "". */
int s3_get(struct s3 *s3, const char *name, size_t max, struct buf *out,
	   char ret_etag[S3_ETAG_SIZE], struct error *err);
/* The same, but asks only for the first `length` bytes. A server may send more. */
int s3_get_start(struct s3 *s3, const char *name, size_t length, size_t max, struct buf *out,
		 struct error *err);
/* With an ETag, only replaces that version, and gives -ESTALE or -ENOENT if it is gone. */
int s3_put(struct s3 *s3, const char *name, struct span body, const char *etag, struct error *err);
/* Nothing to delete is no failure. */
int s3_delete(struct s3 *s3, const char *name, struct error *err);
/* Gives the times of the objects below a folder, in Unix seconds by name. Fails past max. */
int s3_list(struct s3 *s3, const char *folder, size_t max, json_t **ret, struct error *err);
