/*
 * All that a pod leaves on the node that does not vanish with its shim. It follows from the
 * sandbox's bundle, so `delete` can remove it after a crash.
 */
#pragma once

#include "lib/cgroup.h"
#include "lib/child.h"
#include "lib/json.h"

struct footprint {
	char *directory;
	struct cgroup cgroup; /* the VMM's */
};

/* name is the shim's: its containerd namespace and sandbox id. */
int footprint_init(struct footprint *footprint, const char *name, const json_t *config,
		   struct error *err);
/* Of a spare VM. The collector removes what a crash leaves of it, and the cgroup is shared. */
int footprint_init_spare(struct footprint *footprint, struct error *err);
void footprint_done(struct footprint *footprint);
/* Starts an idle process in the cgroup. That makes the cgroup, and keeps it if it is a scope. */
int footprint_occupy(struct footprint *footprint, struct child **ret, struct error *err);
/* Fails with -EBUSY while the VMM lives. */
int footprint_remove(const struct footprint *footprint, struct error *err);
