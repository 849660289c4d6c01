/* The labels, annotations and owner that a Sandbox gives its pod, Service and PVCs. */
#pragma once

#include "lib/json.h"

/* The labels that every child has, and that the Service selects by. */
json_t *sandbox_own_labels(const json_t *sandbox);
json_t *sandbox_child_metadata(const json_t *sandbox, const char *name);
json_t *sandbox_pod_metadata(const json_t *sandbox);
/* The merge patch that brings a live pod's metadata up to date. May be empty. */
json_t *sandbox_pod_patch(const json_t *sandbox, const json_t *pod);
/* Whether two versions of a Sandbox give the pod different labels of its author's. */
bool sandbox_labels_differ(const json_t *old, const json_t *new);

bool sandbox_is_in_pool(const json_t *sandbox);

/* Whether an object is a Sandbox's, or has a label by which one may adopt it. */
bool sandbox_has_ties(const json_t *object);
/* For an object with the name that the Sandbox needs. */
bool sandbox_may_adopt(const json_t *sandbox, const json_t *object);
/* A strategic merge patch. */
json_t *sandbox_adoption_patch(const json_t *sandbox);

/* For trims: what the above read of a Service or PVC, and of a pod's annotations. */
int sandbox_keep_ties(json_t *kept, const json_t *whole);
int sandbox_keep_annotations(json_t *kept, const json_t *pod);
