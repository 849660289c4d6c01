/* What a pod's plan needs for it to be saved, sleep and be restored. Nothing here does I/O. */
#pragma once

#include "controller/profile/terms.h"

/* Adds `saveOnEviction`, `sleep`, `afterRestore`, `probes` and `hooks`, each only if it is of use.
 */
int saving_plan(json_t *plan, const struct terms *terms, const json_t *pod);
/* Makes disk images of the claims that the profiles name. */
int saving_plan_disk_images(json_t *plan, const json_t *profiles, struct subject subject);
