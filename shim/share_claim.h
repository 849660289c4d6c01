/* From a container's mount of a claim to the claim itself. */
#pragma once

#include "lib/error.h"

#include <stdbool.h>

/*
 * Opens the claim's top directory with O_PATH. If the mount is a subPath, that fails with -ENOENT
 * for a PersistentVolume of the type hostPath, which kubelet does not put in the pod's directory.
 */
int share_claim_open(const char *source, bool part, int *ret_fd, struct error *err);
