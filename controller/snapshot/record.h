/*
 * A SandboxSnapshot as the cache holds it. Its status is the only record of how far it has come, so
 * every replica derives the same order from it. Nothing here does I/O.
 */
#pragma once

#include "lib/json.h"

enum snapshot_stage {
	SNAPSHOT_WAITING, /* for a pod and a node */
	SNAPSHOT_ORDERED,
	SNAPSHOT_STORED, /* though it may have been lost since */
	SNAPSHOT_FAILED,
};

/* The values of spec.save.reason */
#define SAVE_SUSPEND "Suspend"
#define SAVE_EVICTION "Eviction"
#define SAVE_EXPIRY "Expiry"

int snapshot_trim(json_t *kept, const json_t *whole, const json_t *old);

const char *snapshot_id(const json_t *snapshot);
enum snapshot_stage snapshot_stage(const json_t *snapshot);
bool snapshot_is_import(const json_t *snapshot);
/* Whether it ends its pod's run. */
bool snapshot_is_save(const json_t *snapshot);
/* Whether it is a save that no pod but its Sandbox's next may run. */
bool snapshot_is_reserved(const json_t *snapshot);
/* What its condition of that type says, or "". */
const char *snapshot_message(const json_t *snapshot, const char *condition);
/* The time of a field such as "creationTimestamp" in `holder`, or 0. */
int64_t snapshot_time_ms(const json_t *holder, const char *field);

/* The node that has an order for it, or NULL. */
const char *snapshot_order_node(const json_t *snapshot);
/* That order (docs/snapshot-protocols.md). NULL if out of memory. */
json_t *snapshot_order(const json_t *snapshot);
