/* The guest's TCP connections, after a restore. */
#pragma once

#include "lib/error.h"

#include <stdint.h>

/* Before a snapshot, so that its forks need not look if there are none. */
void connections_count(void);
/*
 * Aborts those whose other end was left behind, or a reader would wait on them for ever. So too
 * those of the pod's old address, which is in host order and may be 0.
 */
int connections_reset(uint32_t old_address, struct error *err);
