/* A pod's VMM, and the disks that it is given. One pod may have several VMMs, one after another. */
#pragma once

#include "lib/vmm.h"

struct pod;

/* At the LUN that is one more than its index. */
struct vm_disk {
	char *key; /* an image's directory, or a volume's name; NULL for a snapshot's image */
	int fd;	   /* negative for a snapshot's volume that has yet to be supplied */
	int hold;
	bool writable;
};

struct vm {
	struct machine machine;
	bool has_base_disk;
	uint64_t largest_volume;
	int oom_score;
	bool has_ports;
	int ports[VMM_PORTS]; /* the VMM's ends. Keeping them lets calls stay open through a sleep.
			       */
	struct vm_disk disks[VMM_MAX_LUN];
	unsigned n_disks;
	int holds[3]; /* of its template, its runtime root and the pod's directory */
	size_t n_holds;
};

/* In the pod's directory, beside TEMPLATE_DISK: the snapshot's disk that it lies over. */
#define VM_BASE_DISK "base"

/* Keeps a directory from the collector, until vm_done(). */
int vm_hold(struct vm *vm, const char *directory, struct error *err);
/* Makes the pod's directory, and holds it. */
int vm_make_home(struct pod *pod, struct error *err);
/* The same, with a copy of the template's empty disk in it. */
int vm_copy_disk(struct pod *pod, const char *template, struct error *err);
/* In bytes, of the plan's disk images. */
uint64_t vm_largest_volume(const json_t *plan);

/* Sets pod->vmm, and the first time pod->guest. The pod's directory has its disk. */
int vm_launch(struct pod *pod, enum vmm_origin origin, const char *directory, struct error *err);
void vm_done(struct vm *vm);
void vm_set_oom_score(struct pod *pod, int score);

/* Gives the VM an image, unless it has it already. Takes the hold if it needs it. */
int vm_add_image(struct pod *pod, const char *directory, int *hold, unsigned *ret_lun,
		 struct error *err);
/* The same for a raw disk that it may write to. Copies the descriptor. */
int vm_add_volume(struct pod *pod, const char *name, int fd, unsigned *ret_lun, struct error *err);
/* Before the launch: a snapshot's next disk. Takes an image's descriptor, or a volume's name. */
int vm_expect_disk(struct vm *vm, int image, const char *volume, struct error *err);
/* Fails if such a volume has not been supplied. */
int vm_check_volumes(const struct vm *vm, struct error *err);
