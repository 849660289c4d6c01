/*
 * The usage store on the node's disk. These block, so they are for jobs, and for the daemon only
 * before and after its loop.
 *
 * A commit first makes the whole book durable, and only then files its closed rows. So a crash
 * at any point leaves at worst a row that is filed twice, which a reader counts once.
 */
#pragma once

#include "lib/text.h"
#include "node/usage/row.h"

struct archive {
	const char *directory;
	const char *live; /* the daemon's newest book, in memory's filesystem */
};

/* The newest book that there is, or NULL. */
int archive_read_book(const struct archive *archive, json_t **ret, struct error *err);

/* Appends the lines that it has filed to *filed, and returns how many rows those are. */
int archive_commit(const struct archive *archive, struct buf *filed, struct error *err);
/* Removes the days that ended before that time. */
void archive_expire(const struct archive *archive, int64_t before_ms);

struct archive_visitor {
	int (*row)(void *ctx, const struct row *row, struct error *err);
	void *ctx;
	size_t unreadable; /* lines, counted up */
	struct span line;  /* of the row that is being visited, if a day's file has it */
};

/* Visits once each row, closed or open, that may end at that time or later. */
int archive_read(const struct archive *archive, int64_t since_ms, struct archive_visitor *visitor,
		 struct error *err);

/* ---- For whoever rewrites days ---- */

/* Keeps commits away until the descriptor, which is the directory's, is closed. */
int archive_lock(const struct archive *archive, int *ret_fd, struct error *err);
/* The paths of their files, oldest first. */
int archive_list_days(const struct archive *archive, struct strv *paths, struct error *err);
/* The rows of the newest book, by id. */
int archive_read_unfiled(const struct archive *archive, json_t **ret, struct error *err);
/* Visits each row once, and takes it out of `unfiled`, which may be NULL. */
int archive_read_day(const char *path, json_t *unfiled, struct archive_visitor *visitor,
		     struct error *err);
