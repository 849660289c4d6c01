/*
 * A VM that is made ready before its pod exists, and then stopped. One from a template has
 * rehearsed a start. One from a snapshot is only loaded, so nothing of a tenant's runs without a
 * pod.
 */
#pragma once

#include "lib/error.h"
#include "shim/footprint.h"

#include <stdbool.h>

struct pod;

struct spare_config {
	const char *origin; /* the directory of the template or the snapshot */
	bool of_snapshot;
	/* Once with NULL when it is ready. With a failure, before or after that, it has no VM. */
	void (*changed)(void *ctx, const struct error *failure);
	void *ctx;
};

/* Gives a new pod its network and its VM, and sets pod->spare. Copies the configuration. */
int spare_prepare(struct pod *pod, const struct spare_config *config, struct error *err);
/* Moves its files and processes to the pod's own places, and takes the footprint. */
int spare_move_in(struct pod *pod, struct footprint *footprint, struct error *err);
/*
 * Keeps the VM only if it came from the very directory that the node has named for this pod, which
 * is what keeps tenants apart. Either way the pod has no spare afterwards.
 */
void spare_settle(struct pod *pod, const char *directory);
/* For a pod that has yet to start. It ends the VM, and reports why. */
void spare_fail(struct pod *pod, const struct error *why);
/* Ends the VM, and removes its files. Does nothing if there is no spare. */
void spare_discard(struct pod *pod);
