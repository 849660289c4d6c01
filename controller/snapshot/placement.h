/* Steers a pod to the nodes that can restore its snapshot. Nothing here does I/O. */
#pragma once

#include "lib/json.h"

#define PLACEMENT_KEY_SIZE 400

/* Narrows the node affinity of a pod's spec. Fails with -EINVAL if that is malformed. */
int placement_apply(json_t *spec, const json_t *snapshot, bool disks_only, struct error *err);
/* Stands for what that requires, so that a pod's can be seen to be outdated. */
void placement_key(const json_t *snapshot, char out[PLACEMENT_KEY_SIZE]);
