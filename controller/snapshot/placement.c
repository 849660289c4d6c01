#include "controller/snapshot/placement.h"

#include "controller/snapshot/record.h"
#include "lib/kube/object.h"
#include "lib/names.h"
#include "lib/text.h"

#define REQUIRED "requiredDuringSchedulingIgnoredDuringExecution"
#define PREFERRED "preferredDuringSchedulingIgnoredDuringExecution"
#define HIGHEST_WEIGHT 100

static json_t *requirement(const char *key, const char *value)
{
	return json_pack("{ss ss s[s]}", "key", key, "operator", "In", "values", value ?: "");
}

/* Makes the field if it is unset. NULL if it is of another type. */
static json_t *open_field(json_t *holder, const char *field, json_type type)
{
	json_t *value = json_at(holder, field);

	if (!value || json_is_null(value)) {
		json_object_set_new(holder, field,
				    type == JSON_ARRAY ? json_array() : json_object());
		value = json_at(holder, field);
	}
	return value && json_typeof(value) == type ? value : NULL;
}

static int narrow(json_t *term, const json_t *snapshot, bool disks_only)
{
	const json_t *status = json_at(snapshot, "status");
	json_t *labels;

	/* By name, since a node's hostname label need not be that. */
	if (!kube_condition_is_true(snapshot, "Durable") &&
	    json_array_append_new(open_field(term, "matchFields", JSON_ARRAY),
				  requirement("metadata.name", json_text(status, "node"))) < 0)
		return -EINVAL;
	if (disks_only)
		return 0;
	labels = open_field(term, "matchExpressions", JSON_ARRAY);
	if (json_array_append_new(labels, requirement(LABEL_CPU, json_text(status, "cpu"))) < 0 ||
	    json_array_append_new(
		    labels, requirement(KEY_ACCELERATOR, json_text(status, "accelerator"))) < 0)
		return -EINVAL;
	return 0;
}

/* Terms are alternatives, so each must be narrowed. An empty one matches no node, and stays so. */
static int require(json_t *affinity, const json_t *snapshot, bool disks_only)
{
	json_t *terms = open_field(open_field(affinity, REQUIRED, JSON_OBJECT), "nodeSelectorTerms",
				   JSON_ARRAY);
	json_t *term;
	size_t i;

	if (json_array_size(terms) == 0)
		return json_array_append_new(terms, json_object())
			       ?: narrow(json_array_get(terms, 0), snapshot, disks_only);
	json_array_foreach(terms, i, term)
		if ((json_array_size(json_at(term, "matchExpressions")) ||
		     json_array_size(json_at(term, "matchFields"))) &&
		    narrow(term, snapshot, disks_only) < 0)
			return -EINVAL;
	return 0;
}

static int prefer(json_t *affinity, const char *node)
{
	return json_array_append_new(open_field(affinity, PREFERRED, JSON_ARRAY),
				     json_pack("{si s{s[o]}}", "weight", HIGHEST_WEIGHT,
					       "preference", "matchFields",
					       requirement("metadata.name", node)));
}

int placement_apply(json_t *spec, const json_t *snapshot, bool disks_only, struct error *err)
{
	bool durable = kube_condition_is_true(snapshot, "Durable");
	bool required = !durable || !disks_only;
	bool preferred = durable && json_flag(snapshot, "status", "local");
	json_t *affinity;

	if (!required && !preferred)
		return 0;
	affinity =
		open_field(open_field(spec, "affinity", JSON_OBJECT), "nodeAffinity", JSON_OBJECT);
	if ((required && require(affinity, snapshot, disks_only) < 0) ||
	    (preferred && prefer(affinity, json_text(snapshot, "status", "node")) < 0))
		return error_msg(err, EINVAL,
				 "spec.podTemplate.spec.affinity.nodeAffinity is malformed");
	return 0;
}

void placement_key(const json_t *snapshot, char out[PLACEMENT_KEY_SIZE])
{
	bool durable = kube_condition_is_true(snapshot, "Durable");

	text_print(out, PLACEMENT_KEY_SIZE, "%s%s%s", snapshot_id(snapshot), durable ? "" : "@",
		   durable ? "" : json_text(snapshot, "status", "node") ?: "");
}
