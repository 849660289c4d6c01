/* A container that takes over one of a snapshot's, in place of being created. */
#pragma once

#include "lib/ttrpc.h"

#include <stdbool.h>

struct container;
struct adoption;

bool adoption_applies(const struct container *container);
/* Its Create. Sets container->adoption, and calls container_created(), perhaps before it returns.
 */
void adoption_create(struct container *container);
/* Its Start. Answers the call, unless it fails. */
int adoption_start(struct adoption *adoption, struct ttrpc_call *call, struct error *err);
void adoption_free(struct adoption *adoption);
