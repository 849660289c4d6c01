/* rootfs_copy() from memory to memory. */
#pragma once

#include "cli/image/rootfs.h"
#include "lib/buf.h"

struct pieces {
	struct span rest;
	size_t size;
};

static inline int read_piece(void *ctx, struct span *ret, UNUSED struct error *err)
{
	struct pieces *in = ctx;

	span_take(&in->rest, in->size < in->rest.len ? in->size : in->rest.len, ret);
	return 0;
}

static inline int write_piece(void *out, struct span bytes, UNUSED struct error *err)
{
	return buf_append(out, bytes);
}

static inline int copy_in_pieces(struct span tar, size_t size, struct buf *out, struct error *err)
{
	struct pieces in = { tar, size };

	return rootfs_copy(
		&(struct rootfs_copy){ read_piece, &in, write_piece, out, 1ULL << 36, true }, err);
}
