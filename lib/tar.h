/*
 * Writes pax archives, without I/O. libarchive would double the agent, and recodes names by the
 * locale; here they are bytes.
 */
#pragma once

#include "lib/buf.h"

#include <tar.h>

#define TAR_BLOCK 512
#define TAR_MAX_EXTENTS 4096

struct tar_extent {
	uint64_t offset, len;
};

struct tar_entry {
	char type;	  /* REGTYPE and so on */
	const char *path; /* relative, with no final slash */
	const char *link;
	uint32_t mode, uid, gid, major, minor;
	int64_t mtime;
	uint64_t size;
	struct span xattrs; /* from tar_add_xattr() */
	/* Set for a sparse file, whose content in the archive is then only these parts, in order.
	 */
	const struct tar_extent *extents;
	size_t n_extents;
};

/* Fails with -EINVAL for a name that the format cannot hold. */
int tar_add_xattr(struct buf *xattrs, const char *name, struct span value);
/* All that precedes the content. Fails with -EINVAL unless extents are whole blocks, in order. */
int tar_add_header(struct buf *out, const struct tar_entry *entry);
uint64_t tar_content_size(const struct tar_entry *entry);
/* What follows the content, and what follows the last entry. */
struct span tar_padding(uint64_t content_size);
struct span tar_trailer(void);
