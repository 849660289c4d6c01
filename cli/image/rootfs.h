/* A root filesystem as a tar from a hostile guest, checked as it passes. Nothing is unpacked. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

struct rootfs_copy {
	/* Gives the next piece, or an empty one at the end. */
	int (*read)(void *source, struct span *ret, struct error *err);
	void *source;
	int (*write)(void *sink, struct span bytes, struct error *err);
	void *sink;

	uint64_t max_size; /* of the archive, with the holes of sparse files counted in */
	bool as_layer;	   /* refuse the names that mean a deletion in an image */
};

/*
 * What is written unpacks to one tree, whoever reads it, and touches nothing outside it. It gets
 * the marker of an archive's end only if this succeeds. Fails with -EFBIG beyond max_size.
 */
int rootfs_copy(const struct rootfs_copy *copy, struct error *err);
