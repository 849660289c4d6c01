/* The objects that bring a bucket's snapshots into a cluster. No I/O. */
#pragma once

#include "lib/json.h"

/* A List of SandboxSnapshots that import these manifests, which are oldest first. Or NULL. */
json_t *recovery_list(const json_t *manifests);
