/* SandboxSnapshots, as the verbs take, find and show them. */
#pragma once

#include "cli/box/box.h"
#include "cli/box/ledger.h"

/* The name may be NULL, and the ttl 0. It does not wait. */
int snapshot_begin(struct ledger *ledger, const struct box *box, const char *name, int64_t ttl_s,
		   json_t **ret, struct error *err);
/* Until it is stored. It then replaces the object with what that has become. */
int snapshot_await(const struct cluster *cluster, json_t **snapshot,
		   const struct patience *patience, struct error *err);
/* The name may begin with "snapshot/". */
int snapshot_find(const struct cluster *cluster, const char *name, json_t **ret, struct error *err);
/* The manifest of a Sandbox that continues it. */
int snapshot_fork_manifest(const struct cluster *cluster, const json_t *snapshot, json_t **ret,
			   struct error *err);

json_t *snapshot_summary(const json_t *snapshot);
extern const struct column snapshot_columns[];
