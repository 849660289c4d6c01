/* SandboxSnapshots: has each one taken or imported, reports on it, and frees its storage. */
#pragma once

#include "controller/controller.h"

kube_reconcile_fn snapshot_reconcile;

/* In watch.c. */

observer_fn snapshot_observe;
/* Counts, files and orders every snapshot again (repair.h). */
void snapshot_repair(struct controller *controller);

/* A Sandbox's snapshots by name, saves included. NULL if out of memory. */
json_t *snapshots_of(const struct controller *controller, const char *namespace,
		     const char *sandbox);
/* The pod's plan has been compiled anew. */
void snapshot_on_plan(struct controller *controller, const json_t *pod);
/* For the fleet, with the controller as their context. */
void snapshot_on_report(void *ctx, const char *namespace, const char *name);
void snapshot_on_restored(void *ctx, const char *namespace, const char *pod);
