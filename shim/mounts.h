/*
 * What a mount of a container's OCI configuration stands for. The host shares no directory with
 * the guest, so each must be one of a fixed list of shapes. No I/O.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#include <limits.h>

enum mount_kind {
	MOUNT_KERNEL,	    /* proc, tmpfs and the like: the guest's own */
	MOUNT_SHM,	    /* the pod's /dev/shm */
	MOUNT_IMAGE_VOLUME, /* a VOLUME of the image, which can stay part of the root */
	MOUNT_POD_FILES,    /* copied to the guest, once for the pod */
	MOUNT_OWN_FILES,    /* copied, for this container alone */
	MOUNT_DISK,	    /* an emptyDir on the pod's disk */
	MOUNT_MEMORY,	    /* an emptyDir in a tmpfs */
};

struct mount_shape {
	enum mount_kind kind;
	char name[NAME_MAX + 1]; /* in the pod, for the kinds that containers share */
	json_int_t size_bytes;	 /* 0 for no limit */
};

struct mount_owner {
	const json_t *plan;
	const char *sandbox_id, *container_id;
};

int mount_classify(const json_t *mount, const struct mount_owner *owner, struct mount_shape *ret,
		   struct error *err);
