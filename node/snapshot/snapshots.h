/* All that the rest of the daemon knows of snapshots. docs/snapshot-store.md has the whole. */
#pragma once

#include "lib/channel.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/task.h"

/* snapshot_settings must be complete, but for the CPU. */
int snapshots_start(struct error *err);
/* The job of that kind, or NULL. */
task_fn *snapshots_job(const char *kind);

/* ---- The controller ---- */

/* Returns a copy of the node's status, with what it says of snapshots. */
json_t *snapshots_extend_status(json_t *status);
void snapshots_linked(void);
void snapshots_synced(void);
/* Fails only without memory. */
int snapshots_set_orders(json_t *orders);
/* Returns whether the pod is going to need a template. */
bool snapshots_plan_came(const json_t *plan, bool attached);

/* ---- Shims ---- */

struct peer;
/* attach is the body of that call. The channel must outlive the peer. */
struct peer *snapshots_attach(struct channel *channel, const json_t *attach);
void snapshots_detach(struct peer *peer);
void snapshots_set_plan(struct peer *peer, json_t *plan);
/* Returns whether the message was about snapshots, and so has been dealt with. */
bool snapshots_take_message(struct peer *peer, const struct message *message);

/* ---- The collector ---- */

/* The input for sweep(). */
json_t *snapshots_in_use(void);
void snapshots_swept(void);
