/* A container's cgroup, in the guest's one v2 hierarchy. The agent stays in the root. */
#pragma once

#include "lib/error.h"
#include "lib/proto/kata_oci.pb-c.h"
#include "lib/span.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

struct cgroup;

/* Once, at boot. `changed` is called after an OOM kill, and when a kill or a freeze is complete. */
int cgroup_setup(void (*changed)(void), struct error *err);

/* Every container at once. One that is frozen itself stays so. */
int cgroup_freeze_all(bool frozen, struct error *err);
bool cgroup_all_frozen(void);

/* Makes one ahead of time, which the next that is not privileged takes, whatever its name. */
int cgroup_reserve(struct error *err);
int cgroup_new(const char *name, const Grpc__LinuxResources *resources, struct cgroup **ret,
	       struct error *err);
/* Removes it, which works only once it is empty. */
void cgroup_free(struct cgroup *cgroup);

int cgroup_fd(const struct cgroup *cgroup);
/*
 * A container that has handed controllers to cgroups of its own, as an engine does, can have no
 * process in this one. Only then, *ret_fd is set to the cgroup that the member is in.
 */
int cgroup_open_delegated(const struct cgroup *cgroup, pid_t member, int *ret_fd,
			  struct error *err);
int cgroup_freeze(struct cgroup *cgroup, bool frozen, struct error *err);
bool cgroup_frozen(const struct cgroup *cgroup);
int cgroup_signal(struct cgroup *cgroup, int signal, struct error *err);
bool cgroup_populated(const struct cgroup *cgroup);
uint64_t cgroup_oom_kills(const struct cgroup *cgroup);

/* A file of one number, or with a key, of "key number" lines. "max" is UINT64_MAX; absent is 0. */
uint64_t cgroup_read(const struct cgroup *cgroup, const char *file, const char *key);
/* The same, from a file's content. */
uint64_t cgroup_parse(struct span content, const char *key);
