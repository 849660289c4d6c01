/* What the leader remembers of a pool. All of it can be rebuilt from the caches. */
#pragma once

#include "controller/api/pool_roster.h"
#include "controller/controller.h"

enum stall {
	STALL_NONE,
	STALL_NO_TEMPLATE,
	STALL_REFUSED,
	STALL_BLOCKED,
	STALL_UNSCHEDULED,
	STALL_STUCK,
};

struct pool_state {
	struct roster roster;
	bool must_review;  /* the roster may be out of date */
	int64_t due_ms;	   /* no member's time is up before this, by the wall clock */
	char *refusal;	   /* why the last creation failed, or NULL */
	char *stuck;	   /* what a replaced member last said, until one gets ready; or NULL */
	int64_t refill_ms; /* when a refill that waits after a claim is due, by the monotonic clock
			    */

	enum stall reported;
	int64_t next_event_ms, next_status_ms; /* by the monotonic clock */

	UT_hash_handle hh;
	char uid[];
};
