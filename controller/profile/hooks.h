/* A pod's probes and hooks, which reach the shim like any other exec or connection. */
#pragma once

#include "lib/json.h"

/* Gives the cached pod `probes` and `hooks` as a plan has them, each only if it has any. */
int hooks_keep(json_t *kept, const json_t *whole);
/* The argument lists in both. NULL when out of memory. */
json_t *hooks_commands(const json_t *pod);
