/* The calls that make a clone of a template into one pod's VM. */
#pragma once

#include "lib/guest.h"
#include "shim/guest.h"

struct setup {
	const char *sandbox_id, *hostname;
	const char *pod_address;   /* may be empty */
	const char *trusted_roots; /* PEM */
	int64_t pids_quota;	   /* 0 for none */
	bool restored;		   /* it has been set up before, for another pod */
};

void setup_guest(struct batch *batch, const struct setup *setup);
/*
 * For a clone that has no pod yet, once vmm_add_stand_in() has succeeded. No other call, and no
 * image, may follow until the batch has ended. If it fails, the VM is not to be used.
 */
void setup_rehearse(struct batch *batch);
