/* The plan's afterRestore: a command that the shim itself runs in a container. */
#pragma once

#include "shim/pod.h"

struct hook;
/* May free the hook. */
typedef void hook_fn(void *ctx, const struct error *failure);

/* It runs as the container's own process does. Leaves *ret alone if that container has no hook. */
int hook_start(struct pod *pod, const char *container_name, const char *container_id,
	       const Grpc__Process *like, hook_fn *fn, void *ctx, struct hook **ret,
	       struct error *err);
/* Kills a command that still runs. */
void hook_free(struct hook *hook);
