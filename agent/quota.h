/* The sizeLimit of an emptyDir on the pod's disk. */
#pragma once

#include "lib/error.h"
#include "lib/proto/kata_oci.pb-c.h"

/* From now on, what is under this empty directory can take up that much and no more. */
int quota_limit(const char *directory, uint64_t bytes, struct error *err);
/* For a disk from an earlier boot: enforces the limits of the directories in this one. */
int quota_resume(const char *parent, struct error *err);
/*
 * For a process that is about to give up root: keeps it from taking files out of their limits.
 * Does nothing if there are none, or if the process is privileged.
 */
int quota_confine(const Grpc__Process *process, struct error *err);
