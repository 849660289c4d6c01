/* Which claims of a pod are disk images, and how large. Nothing here does I/O. */
#pragma once

#include "controller/profile/terms.h"

/* Give a cached pod and a cached PVC what the rest needs. */
int disk_images_keep_claims(json_t *kept, const json_t *whole);
int disk_images_keep_size(json_t *kept, const json_t *whole);

/* The profiles and the PVCs are the namespace's, by name. */
int disk_images_plan(json_t *plan, const json_t *profiles, const json_t *claims,
		     struct subject subject);
/* Whether a plan of the pod would have to change with this PVC's size. */
bool disk_images_use(const json_t *plan, const json_t *pod, const json_t *claim);
