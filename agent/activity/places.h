/* What a change on one of the agent's filesystems means to the containers. */
#pragma once

#include "agent/activity/queue.h"

/* Each takes paths as the agent sees them, and adds at most one report to the queue. */

/* `volume` is the filesystem's mount point, or NULL for the pod's disk. */
void places_report(const char *volume, Sunaba__Agent__V1__Report__Kind kind, const char *path,
		   uint32_t pid);
void places_report_rename(const char *volume, const char *from, const char *to, uint32_t pid);
/* Forgets which files were copied up, since their inodes will be used again. */
void places_forget(void);
