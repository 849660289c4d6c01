/*
 * Builds a pod's image while its template boots and kubelet sets it up. kubelet names the layers
 * only afterwards, so they are asked of containerd, which knows them if it has pulled the image.
 * This only fills the cache: a container gets the entry for the layers that its shim names.
 */
#pragma once

#include "node/snapshot/task.h"

/* For the plan of a pod that has no shim yet. */
void lookahead_start(const json_t *plan);

task_fn lookahead_job;
