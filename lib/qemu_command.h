/* QEMU's command line. It holds only constants and numbers, so nothing can add an option. */
#pragma once

#include "lib/text.h"
#include "lib/vmm.h"

/* The block node behind the disk at GUEST_FIRST_LUN. */
#define QEMU_FIRST_IMAGE "first"
/* Those of the pod's disk, and of the file at a LUN. */
#define QEMU_DISK_NODE "disk"
#define QEMU_LUN_NODE "lun%u"

/* In the jail's /vm: the directory of a foreign guest, and what lies under the pod's disk. */
#define QEMU_FOREIGN "guest"
#define QEMU_BASE_DISK "base"

/* The descriptors that QEMU starts with. */
enum qemu_fd {
	QEMU_STDIN,
	QEMU_STDOUT,
	QEMU_STDERR,
	QEMU_MONITOR,
	QEMU_CONSOLE,
	QEMU_CONTROL,
	QEMU_BULK,
	QEMU_TAP,
	QEMU_VIRTIOFS, /* if the machine shares files */
	QEMU_VSOCK,    /* for a foreign guest */
	QEMU_FDS
};

static inline bool qemu_restores(const struct vmm_config *config)
{
	return config->origin == VMM_CLONE || config->origin == VMM_SAVED;
}

int qemu_command(const struct vmm_config *config, struct strv *argv);
