/* The collector's part for snapshots and marks. It blocks. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/*
 * The input has "orders", from orders_for_collector(), and "pods", whose keys are the UIDs on this
 * node. While one is unknown and missing, all that it might have named stays.
 */
int sweep(const json_t *input, struct error *err);
/* Holds the runtime roots that the snapshots here need, until the process ends. */
int sweep_hold_runtimes(struct error *err);
