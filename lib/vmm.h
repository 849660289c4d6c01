/* A jailed virtual machine monitor. QEMU is the one backend. */
#pragma once

#include "lib/cgroup.h"
#include "lib/machine.h"

#include <sys/types.h>

#define VMM_MAX_LUN 128

enum vmm_port {
	VMM_CONTROL,
	VMM_BULK,
	VMM_PORTS
};

enum vmm_origin {
	VMM_CLONE,    /* restored from the template's files, which it only reads */
	VMM_SAVED,    /* the same, from the files of a save (lib/vmm_save.h) */
	VMM_BOOTED,   /* booted, with a blank memory file that it only reads */
	VMM_TEMPLATE, /* booted into the template's files */
	VMM_FOREIGN,  /* booted from the operator's kernel and initrd, with vsock */
};

struct vmm_config {
	const struct machine *machine;
	enum vmm_origin origin;
	const char *directory;	/* of those files, or the foreign guest's */
	unsigned vsock_address; /* a foreign guest's */
	const char *disk;
	const char *base_disk;	 /* NULL, or a raw file to which the disk is an overlay */
	uint64_t largest_volume; /* in bytes, of the disks that it may be given to write to */
	/* The VMM's ends of the serial ports, which can outlive it. NULL for vmm_take_port(). */
	const int *ports;
	int tap;
	uid_t uid;
	const int *netns;	     /* NULL keeps the caller's */
	const struct cgroup *cgroup; /* NULL keeps the caller's */

	/* Its processes are gone. why is NULL once it has made a template. May free the VMM. */
	void (*ended)(void *ctx, const struct error *why);
	void *ctx;
};

struct vmm;

/*
 * A guest that boots runs at once, and any other after vmm_restore(). What is written to its ports
 * meanwhile waits for it.
 */
int vmm_start(const struct vmm_config *config, struct vmm **ret, struct error *err);
/* Kills a VMM that still runs, with no callback. */
void vmm_free(struct vmm *vmm);
DEFINE_CLEANUP(struct vmm *, vmm_free)

/* The host's end of a serial port. */
int vmm_take_port(struct vmm *vmm, enum vmm_port port);
/* Gives the guest a raw disk at a LUN from 1 to VMM_MAX_LUN, once vmm_busy() is false. */
void vmm_add_disk(struct vmm *vmm, int fd, unsigned lun, bool writable);
/*
 * Fills the first image's disk with GUEST_STAND_IN until that image comes, for a guest that has
 * answered. An earlier runtime root has no such file, which fails and does no harm.
 */
void vmm_add_stand_in(struct vmm *vmm, void (*done)(void *ctx, const struct error *failure),
		      void *ctx);
/* By now it has the disks and the shared files that it had when it was saved. */
void vmm_restore(struct vmm *vmm);
bool vmm_is_loaded(const struct vmm *vmm);
/* Until vmm_continue(). Before vmm_restore(), it keeps the guest from running at all. */
void vmm_stop(struct vmm *vmm);
void vmm_continue(struct vmm *vmm);
/* As cgroup_admit(), for its processes. Their memory so far stays charged to the old cgroup. */
int vmm_move(struct vmm *vmm, const struct cgroup *cgroup, struct error *err);
bool vmm_busy(const struct vmm *vmm);
/* NULL unless the machine shares files, and once the server has died, which ends the VM. */
struct virtiofs *vmm_file_server(const struct vmm *vmm);
/* Of the VMM, in the caller's namespace. */
pid_t vmm_pid(const struct vmm *vmm);
/* Best effort: going lower takes CAP_SYS_RESOURCE. */
void vmm_set_oom_score(struct vmm *vmm, int score);
/* Completes the template of a VM that was booted, and ends it. */
void vmm_make_template(struct vmm *vmm);
/* Ends the VM. The first cause given, or found, is the one reported. */
void vmm_kill(struct vmm *vmm, const struct error *why);
/* The last words on the guest's console, or "". */
const char *vmm_console(struct vmm *vmm);
