/* One leaf cgroup on the host, in cgroup v2 or in each hierarchy of v1. */
#pragma once

#include "lib/error.h"

#include <sys/types.h>

struct cgroup {
	const char *mount; /* such as /sys/fs/cgroup */
	const char *path;  /* below it; the parent is someone else's, and exists */
};

/*
 * Creates the cgroup if need be, and moves the caller, which has one thread, into it. One that is
 * named like a scope is asked of systemd, which blocks.
 */
int cgroup_enter(const struct cgroup *cgroup, struct error *err);
/* Moves a process, with all its threads, into one that has been entered. */
int cgroup_admit(const struct cgroup *cgroup, pid_t pid, struct error *err);
/* Fails with -EBUSY while a process is in it. */
int cgroup_remove(const struct cgroup *cgroup, struct error *err);
/* The same, but blocks for so long while its processes end. */
int cgroup_remove_soon(const struct cgroup *cgroup, unsigned wait_ms, struct error *err);

/* Turns an OCI cgroupsPath, plain or in systemd's slice:prefix:name form, into a path. */
int cgroup_path_from_oci(const char *oci_path, char **ret, struct error *err);
