/* Writes a file or a tree of ours as a tar whose top is named ".". */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

struct packing {
	int (*write)(void *sink, struct span bytes, struct error *err);
	void *sink;
	/* Told of each entry that is left out. */
	void (*skipped)(void *ctx, const char *path, const char *why);
	void *ctx;
};

/* The descriptor is of a regular file or a directory. Links below it are not followed. */
int pack(const struct packing *packing, int fd, struct error *err);
