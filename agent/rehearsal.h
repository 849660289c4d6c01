/*
 * Goes through a pod's start with throwaway things. In a template, the kernel then has made all
 * that it makes on first use. In a clone that waits for a pod, an emulator has also translated the
 * code, which is most of what a start costs it.
 */
#pragma once

#include "lib/error.h"

typedef void rehearsal_fn(void *ctx, const struct error *failure);

/*
 * The first disk must hold the stand-in image, and no pod may have been set up. `done` is called
 * once, later. After a failure things may be left behind, and the VM is not to be used.
 */
int rehearsal_start(rehearsal_fn *done, void *ctx, struct error *err);
