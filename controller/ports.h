/* The ports of a pod that answer on its address. */
#pragma once

#include "lib/json.h"

/* The plan's "inbound". Returns NULL if out of memory. */
json_t *ports_of(const json_t *spec);
/* The pod's port that a probe's or hook's action dials, or 0. */
int ports_aimed_at(const json_t *container, const json_t *action);
