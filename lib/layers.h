/* The layers of a container's image, from the mount that containerd would have a runtime make. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/proto/containerd_task.pb-c.h"

/* Top first, as the node's "image" call takes them. */
int layers_describe(Task__Mount *const *mounts, size_t n_mounts, json_t **ret, struct error *err);
