/* Which volumes a sandbox can have, and what its plan says of them. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Each message starts with the field, relative to the volume or the container. */
int volume_check(const json_t *volume, struct error *err);
int volume_check_use(const json_t *container, struct error *err);

/* Adds "volumes" to a shape that has its "vm", and what sharing any of them takes. */
int volumes_plan(const json_t *spec, json_t *shape);
/* Takes the new description of a shared volume. The VM then shares only if another needs it. */
int volumes_replace(json_t *plan, const char *name, json_t *planned);
