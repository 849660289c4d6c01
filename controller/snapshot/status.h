/* A snapshot's next status, from its last and from what is new. Nothing here does I/O. */
#pragma once

#include "lib/json.h"

#define REASON_SNAPSHOT_FAILED "Failed"
#define REASON_SNAPSHOT_LOST "Lost"
#define REASON_NO_BUCKET "NoBucket"

struct snapshot_news {
	json_t *binding;      /* fields to set, or NULL */
	const json_t *report; /* from its node, which may have put anything there; or NULL */
	bool node_is_gone, node_has_bucket;
	/* Why it waits, or with `fatal`, has failed. NULL if there is nothing to say. */
	const char *reason;
	char message[512];
	bool fatal;
};

/* These set the reason and the message, and return 0. */
int snapshot_wait(struct snapshot_news *news, const char *reason, const char *format, ...)
	PRINTF(3, 4);
#define snapshot_fail(news, ...) ((news)->fatal = true, snapshot_wait(news, __VA_ARGS__))

/* NULL if out of memory. */
json_t *snapshot_status(const json_t *snapshot, const struct snapshot_news *news, int64_t now_ms);

/* Whether a node's `cpu` can be a label's value. */
bool snapshot_is_cpu(const char *text);
