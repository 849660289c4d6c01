/* Which mounts of a container are of the volumes that its plan shares. No I/O. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

enum share_kind {
	SHARE_NONE,
	SHARE_STORAGE,	 /* Kubernetes provided it, so its source may be anywhere */
	SHARE_HOST_PATH, /* the pod chose it, so it must be under a prefix */
	SHARE_HOST_PART, /* a subPath of the above */
	SHARE_IMAGE,	 /* a claim that is not shared, but holds a disk image */
};

struct share_match {
	enum share_kind kind;
	/* Borrowed from the plan. The path is a hostPath volume's. */
	const char *volume, *volume_path;
	bool read_only, part;
};

/* config is the container's, which has the mount. */
int share_match(const json_t *plan, const json_t *config, const json_t *mount,
		struct share_match *ret, struct error *err);
