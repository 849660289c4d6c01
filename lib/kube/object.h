/* What all API objects have in common: their kind, metadata, labels and conditions. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/kube/owner.h"

#define KUBE_PATH_SIZE 1024

struct kube_resource {
	const char *api_version, *kind, *plural;
};

/* The namespace and the name may be empty. The suffix is a subresource or a query, or NULL. */
int kube_path(char out[KUBE_PATH_SIZE], const struct kube_resource *resource, const char *namespace,
	      const char *name, const char *suffix);

/* Whether a namespace or most kinds of object could have it. It is then safe in a path. */
bool kube_is_name(const char *text);

/* These give "" where the object has none. */
const char *kube_namespace(const json_t *object);
const char *kube_name(const json_t *object);
const char *kube_uid(const json_t *object);

#define kube_label(object, key) json_text(object, "metadata", "labels", key)
#define kube_annotation(object, key) json_text(object, "metadata", "annotations", key)
#define kube_is_deleting(object) (json_text(object, "metadata", "deletionTimestamp") != NULL)

/* Of objects by name, those that pass the test, as an array in order of name. NULL if out of
 * memory. */
json_t *kube_choose(const json_t *objects, bool (*test)(const json_t *object, const json_t *arg),
		    const json_t *arg);

int kube_selector_check(const json_t *selector, struct error *err);
/* How many comparisons a match can take. */
size_t kube_selector_size(const json_t *selector);
/* The selector has passed the check. An empty one matches everything. */
bool kube_selector_matches(const json_t *selector, const json_t *labels);
/* The same for one of its matchExpressions. */
bool kube_expression_matches(const json_t *term, const json_t *labels);

struct kube_condition {
	const char *type, *status, *reason, *message;
	json_int_t generation; /* 0 leaves observedGeneration out */
};

json_t *kube_condition(const json_t *object, const char *type);
bool kube_condition_is_true(const json_t *object, const char *type);
/* Whether the condition says something else in the second version of an object. */
bool kube_condition_changed(const json_t *old, const json_t *new, const char *type);
/* The condition as JSON. It keeps the object's transition time if the status is the same. */
json_t *kube_condition_new(const json_t *object, const struct kube_condition *condition,
			   int64_t now_ms);
