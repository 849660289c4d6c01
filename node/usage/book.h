/*
 * The node's usage that is not yet in the store: a tally for each thing that is being counted, and
 * the rows that have been closed. All of it is saved as one document, so a daemon that takes over
 * continues from one consistent moment. No I/O.
 */
#pragma once

#include "node/usage/row.h"

#include <uthash.h>

#define HOUR_MS (3600 * INT64_C(1000))
#define DAY_MS (24 * HOUR_MS)
/* After so many changes of its subject, a tally takes one a minute. */
#define TALLY_FREE_CHANGES 16

/* What was last seen of a pod. The first three only grow. */
struct reading {
	int64_t cpu_ms, sent, received;
	int64_t memory, disk; /* bytes */
	int64_t tap;	      /* its index, which tells the pod's VMs apart */
};

struct tally {
	struct book *book;
	struct row row; /* the open one, which owns its subject */
	json_t *wanted; /* the next row's subject, if that differs */
	unsigned changes;
	struct reading reading; /* zero unless it is a pod's */
	bool stale;		/* nobody has seen its thing since the row's end */
	UT_hash_handle hh;
	char key[];
};

/* Zeroed, it is empty. */
struct book {
	struct tally *tallies;
	json_t *closed;
	int64_t kept_ms; /* until when this node knew all holdings; 0 if it does not keep them */
	bool changed;	 /* a row has begun or ended */
};

void book_done(struct book *book);

struct tally *book_find(const struct book *book, const char *key);
/* NULL without memory. */
struct tally *book_open(struct book *book, const char *key, json_t *subject, int64_t start_ms);

/* Extends the row. It is cut if that takes it into another such period. */
void tally_add(struct tally *tally, const struct amounts *gain, int64_t until_ms,
	       int64_t period_ms);
/* Closes the row and begins the next, unless it has nothing yet. */
void tally_cut(struct tally *tally);
/* From the row's end on. */
void tally_set_subject(struct tally *tally, json_t *subject);
/* These two free it. The second is for a thing that ended unseen, by that time at the latest. */
void tally_close(struct tally *tally);
void tally_abandon(struct tally *tally, int64_t latest_ms);

/* NULL without memory. */
json_t *book_to_json(const struct book *book);
/* Fills an empty book. Its tallies are stale. */
int book_load(struct book *book, json_t *document, struct error *err);
/* Drops the first so many closed rows, which the store has. */
void book_forget(struct book *book, size_t n_rows);
/* For the metric: rows that are gone before their time. */
void book_count_lost(json_int_t n_rows);
