/* Copying what kubelet wrote for a pod (ConfigMaps, Secrets, /etc/hosts) to a tmpfs in the guest.
 */
#pragma once

#include "shim/guest.h"

/* For one container. The API server holds each ConfigMap and Secret to 1 MiB. */
#define FILES_MAX_BYTES (16 << 20)
#define FILES_MAX_ENTRIES 2048

struct file_copy {
	struct batch *batch;
	size_t bytes, entries; /* so far */
};

/* Adds the calls for a file or a tree to the batch. Symbolic links are copied, never followed. */
int files_copy(struct file_copy *copy, const char *source, const char *target, struct error *err);
