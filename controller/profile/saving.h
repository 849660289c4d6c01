/* What a pod's plan needs for it to be saved, sleep and be restored. Nothing here does I/O. */
#pragma once

#include "controller/profile/terms.h"

/* Adds `saveOnEviction`, `sleep`, `afterRestore`, `probes` and `hooks`, each only if it is of use.
 */
int saving_plan(json_t *plan, const struct terms *terms, const json_t *pod);
