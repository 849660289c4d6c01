#pragma once

#include "lib/error.h"

/*
 * Creates a tap for a VMM, in the caller's network namespace. An index of 0 is any. A template and
 * its clones must have the same kind, since the guest has agreed on offloads with the first.
 */
int tap_open(const char *name, unsigned index, int *ret_fd, struct error *err);
