/* What qemu.c, which runs the VM, shares with qemu_save.c, which copies it. */
#pragma once

#include "lib/loop.h"
#include "lib/qmp.h"
#include "lib/vmm_save.h"

enum phase {
	RESTORING,
	RUNNING,
	SAVING, /* as a template */
	SAVED
};

struct vmm {
	struct machine machine;
	struct child *process, *copier;
	struct virtiofs *file_server;
	int status; /* of the process; negative while it runs */
	struct qmp *monitor;
	struct tail *messages, *console;
	int ports[VMM_PORTS];
	int memory; /* the file that it maps */
	enum phase phase;
	bool has_first_disk, has_all_devices;
	bool stopped;	     /* by a save, or vmm_stop() */
	struct timer *retry; /* of a write that found the node's disk full */
	struct vmm_save *save;
	unsigned n_targets; /* ever given to a save */
	unsigned n_orphans; /* cancelled jobs that have yet to end */
	unsigned refusals;
	struct error cause;
	void (*ended)(void *ctx, const struct error *why);
	void *ctx;
};

void qemu_save_on_event(struct vmm *vmm, const char *name, const json_t *data);
