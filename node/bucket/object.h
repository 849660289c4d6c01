/* Compressed and encrypted objects. Failures are those of bucket.h. */
#pragma once

#include "node/bucket/bucket.h"
#include "node/bucket/s3.h"
#include "node/bucket/sparse.h"

/* A part has this many records, which is 8 MiB of data, and no object holds more. */
#define PART_RECORDS 2048
#define OBJECT_MAX ((size_t)PART_RECORDS * SPARSE_RECORD)

struct bucket {
	struct bucket_settings settings;
	struct s3 *s3;
	/* Kept from one object to the next, to spare the page faults. */
	struct buf compressed, encrypted;
};

int object_put(struct bucket *bucket, const char *name, struct span content, struct error *err);
/* Replaces what *out holds. Returns the index of its key, which is 0 for the current one. */
int object_get(struct bucket *bucket, const char *name, struct buf *out, struct error *err);
/* The same index, from the object's header alone. */
int object_key_index(struct bucket *bucket, const char *name, struct error *err);
/* Puts it under the current key. Returns 0 if there was no need, and otherwise 1. */
int object_rekey(struct bucket *bucket, const char *name, struct error *err);

/* What object_get() makes of the bytes that it has fetched. No I/O. */
int object_decode(const struct keyring *ring, const char *name, struct span object,
		  struct buf *scratch, struct buf *out, struct error *err);
