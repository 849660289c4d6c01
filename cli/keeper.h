/*
 * Ties a sandbox's life to this process's. A child keeps moving its expiry ahead, and removes it
 * when we end in any way. If the child is killed too, or the machine, the expiry does that.
 */
#pragma once

#include "cli/box/box.h"

struct keeper;

/* The child would hold any stream open that exists by then, so start it first. */
int keeper_start(const struct cluster *cluster, const struct box *box, int64_t ttl_s,
		 struct keeper **ret, struct error *err);
/* Waits until the sandbox has been deleted, or the user has been told why not. */
void keeper_free(struct keeper *keeper);
DEFINE_CLEANUP(struct keeper *, keeper_free)
