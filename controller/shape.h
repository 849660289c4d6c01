/* What a pod's spec asks of its VM. The spec may be a template that no one has validated. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Fails with a message that starts with the field, if a sandbox cannot be what the spec says. */
int shape_check(const json_t *spec, struct error *err);
/* The plan's `vm` and `volumes`, and its `refusal` if there is one. NULL when out of memory. */
json_t *shape_of(const json_t *spec);
