/* What the daemon knows of one snapshot that it has, or had, an order for. */
#pragma once

#include "lib/text.h"
#include "node/snapshot/capture.h"
#include "node/snapshot/lane.h"

#include <uthash.h>

enum step {
	REST,
	FORGET,
	CAPTURE,
	/* The others are jobs. */
	INSPECT,
	DESCRIBE,
	UPLOAD,
	DISCARD,
	ERASE,
};

struct entry {
	char id[SHELF_ID_SIZE];
	char namespace[TENANT_SIZE]; /* "" if only a shim has told of it */
	json_t *order;		     /* NULL once it is withdrawn */

	bool inspected;
	json_t *summary;
	bool local, unsent, durable;
	json_int_t upload_ms;
	struct error failure; /* for good */
	bool unclean;	      /* the disk may have something of it that must never be reported */
	bool discarded, erased;

	enum step step; /* the one that runs, or else that was last tried */
	bool busy;
	struct task *task;
	struct capture *capture;
	struct turn turn;
	struct timer *wake;
	struct error setback; /* of a step that will be tried again */
	int64_t first_failure_ms, next_try_ms;
	unsigned retry_ms;

	json_t *reported;
	UT_hash_handle hh;
};

static inline bool told_to(const struct entry *entry, const char *action)
{
	return text_equal(json_text(entry->order, "action"), action);
}

static inline bool is_wanted(const struct entry *entry)
{
	return entry->order && !told_to(entry, "delete");
}

static inline bool is_stored(const struct entry *entry)
{
	return entry->summary && !entry->unsent && !entry->failure.code;
}

static inline json_t *text_of(const struct error *error)
{
	return error->code ? json_escaped(span_from(error->message)) : NULL;
}
