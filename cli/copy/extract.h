/* Makes files of a hostile tar whose top is named ".". */
#pragma once

#include "cli/copy/reader.h"

#include <sys/types.h>

#define EXTRACT_MAX_DEPTH 256
/* What an entry counts for beside its content, so that the size bounds their number too. */
#define EXTRACT_ENTRY_COST 4096

struct extraction {
	reader_source_fn *read;
	void *source;
	uint64_t max_size;
	mode_t umask;
	bool outside_links;  /* keep symbolic links that lead out of the copy */
	bool only_directory; /* refuse a top that is none */
	/* Told of each entry that is left out. */
	void (*skipped)(void *ctx, const char *path, const char *why);
	void *ctx;
};

/*
 * The top becomes that name in the directory, or is merged with a directory that has the name,
 * which may be ".". Nothing changes there until the whole archive has been read and found to fit.
 */
int extract(const struct extraction *extraction, int directory, const char *name,
	    struct error *err);
