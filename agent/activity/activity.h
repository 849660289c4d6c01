/* The guest's reports of its own processes and files. docs/audit-records.md describes them. */
#pragma once

#include "lib/ttrpc.h"

extern const struct ttrpc_method activity_methods[];

/* Once, at boot, so that no clone pays for it. What this kernel cannot watch is reported as lost.
 */
int activity_setup(struct error *err);
/* A container's cgroup, under the id that it is created with. */
void activity_note_container(const char *id, int cgroup_fd);
/* A volume with a filesystem of its own, which stays mounted. */
void activity_note_volume(const char *path);
/* After a restore. A fork leaves what happened before the snapshot to its source. */
void activity_restore(bool is_fork);
/* After a rehearsal: as if nothing had happened, and nobody had asked. */
void activity_reset(void);
