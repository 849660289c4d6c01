/* What the snapshots come to together: the bytes that each namespace holds, and who has an id. */
#pragma once

#include "lib/json.h"

struct ledger;

struct ledger_usage {
	json_int_t stored, reserved; /* the second, for captures under way */
};

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);

/* Takes each change in the cache. */
int ledger_follow(struct ledger *ledger, const json_t *old, const json_t *new);
/*
 * Counts a binding (status.h) from before it is written until the cache shows the snapshot changed,
 * so that neither a concurrent write nor a lost answer can give the same thing away twice.
 */
int ledger_promise(struct ledger *ledger, const json_t *snapshot, const json_t *binding);
/* For a snapshot whose binding is about to be thought over again. */
int ledger_retract(struct ledger *ledger, const json_t *snapshot);

/* After any of those has failed. Takes all snapshots by namespace and name, and keeps promises. */
int ledger_recount(struct ledger *ledger, json_t *snapshots);

struct ledger_usage ledger_usage(const struct ledger *ledger, const char *namespace);
/* The namespace and name of another object that has this one's id, as a pair; or NULL. */
const json_t *ledger_rival(const struct ledger *ledger, const json_t *snapshot);
/* Whether a capture of that pod has been ordered, and has not ended. */
bool ledger_is_capturing(const struct ledger *ledger, const char *pod_uid);
