/* The parts that an image is made of, each known by its digest. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#define DIGEST_SIZE (sizeof("sha256:") + 64)

struct blob {
	const char *media_type;
	char digest[DIGEST_SIZE];
	uint64_t size;
	/* Someone else owns these. */
	const uint8_t *data; /* NULL if it is in the file */
	int fd;
};

struct blob blob_in_memory(const char *media_type, struct span bytes);
/* As pread(). */
ssize_t blob_read(const struct blob *blob, void *out, size_t len, uint64_t offset);

/* A layer on its way into a scratch file, compressed. */
struct layer;

int layer_new(struct layer **ret, struct error *err);
int layer_write(struct layer *layer, struct span tar, struct error *err);
/* The blob lasts as long as the layer. The diff id is the digest of all that was written. */
int layer_finish(struct layer *layer, struct blob *ret, char diff_id[DIGEST_SIZE],
		 struct error *err);
void layer_free(struct layer *layer);
DEFINE_CLEANUP(struct layer *, layer_free)
