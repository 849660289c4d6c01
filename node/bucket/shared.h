/* What snapshots of any namespace share, and the bucket holds once: images and runtime roots. */
#pragma once

#include "node/bucket/object.h"

/* Each takes a file of a snapshot, and its entry in the manifest. */
int shared_upload_image(struct bucket *bucket, int dirfd, const char *file, const json_t *entry,
			struct error *err);
int shared_download_image(struct bucket *bucket, int dirfd, const char *file, const json_t *entry,
			  struct error *err);

/* With no directory, it only keeps the collector from what the bucket has. */
int shared_upload_runtime(struct bucket *bucket, const char *id, const char *directory,
			  struct error *err);
