#pragma once

#include "lib/error.h"

#include <stdint.h>

/*
 * Creates an image with no data, to lie over another. It names no backing file: the VMM is told.
 * qemu-img would do, but starting it in a jail would take as long as the fork.
 */
int qcow2_create(const char *path, uint64_t size, struct error *err);
