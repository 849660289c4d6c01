/*
 * New content for a file, which takes the old one's place only once it is whole. A worker has one
 * draft at a time, and SIGTERM removes it.
 */
#pragma once

#include "lib/fs.h"
#include "lib/json.h"

/* How a draft's name begins. A watch hides these, and reports what their renaming stands for. */
#define DRAFT_PREFIX ".sunaba-draft-"
#define DRAFT_OF_NEW_FILE DRAFT_PREFIX "new-"
#define DRAFT_KEEP_MODE ((mode_t)-1)

struct draft {
	int fd;	      /* to write to */
	bool private; /* set before opening, if a mode is to come: until then, nobody else may read
		       */

	int dirfd;
	const char *name;
	struct stat old; /* with a mode of 0 if there was no file */
	enum {
		DRAFT_RENAMED,
		DRAFT_COPIED, /* since a new file could not be all that the old one is */
		DRAFT_DIRECT, /* since there is nowhere to keep it */
	} way;
};

struct draft_finish {
	mode_t mode;
	json_t *attributes;   /* in place of the old ones under "user.", unless NULL */
	const int64_t *mtime; /* unless NULL */
};

/* The name is borrowed, and a link there is replaced. -ENOTSUP for a fifo, socket or device. */
int draft_open(struct draft *draft, int dirfd, const char *name);
/* Follows links instead, even to nothing, and makes the directories above. */
int draft_open_path(struct draft *draft, const char *path);
int draft_commit(struct draft *draft, const struct draft_finish *finish);
void draft_done(struct draft *draft);

#define auto_draft __attribute__((cleanup(draft_done)))
#define DRAFT_INIT                    \
	{                             \
		.fd = -1, .dirfd = -1 \
	}
