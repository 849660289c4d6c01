/* The objects in a file that -f names. No I/O. */
#pragma once

#include "lib/kube/object.h"

struct manifest {
	json_t *main;	     /* the one Sandbox or claim */
	json_t *companions;  /* an array of what comes and goes with it, such as policies */
	json_t *confinement; /* if its snapshot records any, as an EgressPolicy's spec */
};

/* Each object must be for that namespace, if it names one. What a server has added is dropped. */
int manifest_parse(struct span text, const char *namespace, struct manifest *ret,
		   struct error *err);
void manifest_done(struct manifest *manifest);
#define auto_manifest __attribute__((cleanup(manifest_done)))

/* NULL for a kind that a manifest may not have. */
const struct kube_resource *manifest_resource(const json_t *object);
