/*
 * Copies a running VM to files, in two steps. The first does most of the work while the guest runs,
 * and the second, with the guest stopped, does what that left. The VM is never changed, so any
 * failure leaves it as it was.
 */
#pragma once

#include "lib/vmm.h"

struct vmm_save;

struct vmm_save_disk {
	unsigned lun; /* 0 is the pod's disk */
	int fd;	      /* a hole of the disk's size, which becomes a raw copy */
};

struct vmm_save_config {
	int state, memory; /* empty files */
	const struct vmm_save_disk *disks;
	size_t n_disks;

	/* A step has ended. After a failure, which can come at any time, only freeing is left. */
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
};

/* Begins the first step. Copies the descriptors. A VMM has one save at a time. */
int vmm_save_begin(struct vmm *vmm, const struct vmm_save_config *config, struct vmm_save **ret,
		   struct error *err);
/* Stops the guest, and completes the files. Nothing may be on its way to the serial ports. */
void vmm_save_finish(struct vmm_save *save);
/* Before the VMM is freed. A guest that has been stopped stays so, until vmm_continue(). */
void vmm_save_free(struct vmm_save *save);
