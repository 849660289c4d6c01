/* Pushes to one repository, by the OCI distribution API. Calls block. */
#pragma once

#include "cli/image/image.h"
#include "cli/registry/web.h"

struct registry;

/* Also checks that the user may push there, so that a refusal does not come after the work. */
int registry_open(const struct reference *reference, const struct web_options *options,
		  struct registry **ret, struct error *err);
/* The tag moves last, once the registry has all else. */
int registry_push(struct registry *registry, const struct image *image, struct error *err);
void registry_free(struct registry *registry);
DEFINE_CLEANUP(struct registry *, registry_free)
