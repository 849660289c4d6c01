/* Reads the headers of ustar, pax and GNU archives, without I/O. Names are bytes. */
#pragma once

#include "lib/error.h"
#include "lib/tar.h"

#include <limits.h>
#include <sys/types.h>

#define UNTAR_END '\0'
/* The most that may precede a member's content. */
#define UNTAR_MAX_HEADERS (1 << 20)
#define UNTAR_MAX_EXTENTS (4 * TAR_MAX_EXTENTS)

struct untar_member {
	char type; /* REGTYPE, LNKTYPE, SYMTYPE, DIRTYPE, FIFOTYPE, or UNTAR_END */
	/* Below the top, which is "": no step is empty, "." or "..". So is a hard link's target. */
	char path[PATH_MAX], link[PATH_MAX];
	uint32_t mode;
	int64_t mtime;
	uint64_t size;	 /* of the file */
	uint64_t stored; /* in the archive, before the padding: the sum of the extents */
	size_t n_extents;
	struct tar_extent extents[UNTAR_MAX_EXTENTS]; /* in order, and within the size */
};

/* Returns the length of all before the content, 0 if that is incomplete, or a negative errno. */
ssize_t untar_read(struct span bytes, struct untar_member *member, struct error *err);
