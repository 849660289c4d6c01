/* The variables that a container's later commands get. */
#pragma once

#include "agent/session/client.h"

request_fn environment_set;
/* An object, or NULL. */
json_t *environment_of(const struct container *container);
void environment_forget(const struct container *container);

/* A request's `env`. Leaves *ret as it is if there is none. */
int environment_read(const json_t *fields, json_t **ret, struct error *err);
