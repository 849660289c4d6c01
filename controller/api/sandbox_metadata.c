/*
 * Others label and annotate pods too. So two annotations on the pod list the keys that came from
 * the template, and only those and our own are ever removed.
 */
#include "controller/api/sandbox_metadata.h"

#include "controller/api/sandbox_hash.h"
#include "controller/pod.h"
#include "controller/versions.h"
#include "lib/kube/cache.h"
#include "lib/names.h"
#include "lib/text.h"

#define LABELS_FROM_SANDBOX LABEL_POOL "," LABEL_TEMPLATE_REF_HASH "," LABEL_CREATED_BY
#define ANNOTATION_LISTS ANNOTATION_LABELS "," ANNOTATION_ANNOTATIONS

/* Takes the next key of a comma list, which may be NULL. */
static bool take_key(const char **list, struct span *ret)
{
	if (text_empty(*list))
		return false;
	*ret = SPAN(*list, strcspn(*list, ","));
	*list += ret->len + ((*list)[ret->len] == ',');
	return true;
}

static json_t *value_of(const json_t *map, struct span key)
{
	return json_object_getn(map, (const char *)key.ptr, key.len);
}

json_t *sandbox_own_labels(const json_t *sandbox)
{
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(sandbox), hash);
	return json_pack("{ss ss}", LABEL_NAME_HASH, hash, LABEL_SANDBOX_UID, kube_uid(sandbox));
}

static json_t *owner_references(const json_t *sandbox)
{
	return json_pack("[{ss ss ss ss sb sb}]", "apiVersion", SANDBOX_API, "kind", "Sandbox",
			 "name", kube_name(sandbox), "uid", kube_uid(sandbox), "controller", true,
			 "blockOwnerDeletion", true);
}

json_t *sandbox_child_metadata(const json_t *sandbox, const char *name)
{
	return json_pack("{ss ss so so}", "namespace", kube_namespace(sandbox), "name", name,
			 "labels", sandbox_own_labels(sandbox), "ownerReferences",
			 owner_references(sandbox));
}

/* The kind, pool or claim, that controls the Sandbox, or NULL. */
static const char *controller_kind(const json_t *sandbox)
{
	struct kube_owner owner = kube_controller(sandbox);

	return text_after(owner.api_version ?: "", EXTENSIONS_GROUP) ? owner.kind : NULL;
}

bool sandbox_is_in_pool(const json_t *sandbox)
{
	return text_equal(controller_kind(sandbox), "SandboxWarmPool");
}

/* Services and NetworkPolicies select by these, so a template must not be able to set them. */
static bool is_reserved(const char *key)
{
	return text_after(key, SANDBOX_GROUP) || text_after(key, EXTENSIONS_GROUP) ||
	       text_equal(key, LABEL_SANDBOX_UID) || text_equal(key, KEY_ACCELERATOR) ||
	       text_equal(key, ANNOTATION_SPEC_HASH) || versions_is_annotation(key) ||
	       text_after(key, QUARANTINE_PREFIX) ||
	       text_equal(key, "opentelemetry.io/trace-context");
}

/* A pod gets these once, as it is made, and only if it is to be restored. */
static bool is_about_origin(const char *key)
{
	return text_equal(key, ANNOTATION_RESTORE_FROM) ||
	       text_equal(key, ANNOTATION_RESTORE_MODE) ||
	       text_equal(key, ANNOTATION_RESUME_FROM) || text_equal(key, ANNOTATION_PLACED_FOR);
}

static bool has_more_labels(const json_t *sandbox, const json_t *other)
{
	json_t *labels = json_at(sandbox, "spec", "podTemplate", "metadata", "labels"), *value;
	const json_t *others = json_at(other, "spec", "podTemplate", "metadata", "labels");
	const char *key;

	json_object_foreach(labels, key, value)
		if (!is_reserved(key) && !json_equal(value, json_at(others, key)))
			return true;
	return false;
}

bool sandbox_labels_differ(const json_t *old, const json_t *new)
{
	return has_more_labels(old, new) || has_more_labels(new, old);
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Copies the template's labels or annotations, and lists their keys in an annotation. */
static int propagate(json_t *metadata, const json_t *sandbox, const char *field, const char *list)
{
	json_t *given = json_at(sandbox, "spec", "podTemplate", "metadata", field), *value;
	auto_free const char **keys = calloc(json_object_size(given) + 1, sizeof(*keys));
	auto_buf struct buf text = { 0 };
	const char *key;
	size_t n = 0;

	if (!keys)
		return -ENOMEM;
	json_object_foreach(given, key, value) {
		if (is_reserved(key) || is_about_origin(key))
			continue;
		if (json_object_set(json_at(metadata, field), key, value) < 0)
			return -ENOMEM;
		keys[n++] = key;
	}
	if (n == 0)
		return 0;
	qsort(keys, n, sizeof(*keys), by_text);
	for (size_t i = 0; i < n; i++)
		if (buf_printf(&text, "%s%s", i ? "," : "", keys[i]) < 0)
			return -ENOMEM;
	return json_object_set_new(json_at(metadata, "annotations"), list,
				   json_stringn((const char *)buf_span(&text).ptr, text.len));
}

static int set_text(json_t *map, const char *key, const char *text)
{
	return text_empty(text) ? 0 : json_object_set_new(map, key, json_string(text));
}

/* Dashboards group by it, so its values are few. */
static const char *creator(const json_t *sandbox)
{
	const char *given = kube_label(sandbox, LABEL_CREATED_BY);

	if (text_empty(given) || text_equal(given, "controller") ||
	    text_equal(given, "go-client") || text_equal(given, "python-client"))
		return given;
	return "unknown";
}

static json_t *pod_marks(const json_t *sandbox)
{
	auto_json json_t *marks =
		json_pack("{so s{}}", "labels", sandbox_own_labels(sandbox), "annotations");
	json_t *labels = json_at(marks, "labels");

	if (!marks || propagate(marks, sandbox, "labels", ANNOTATION_LABELS) < 0 ||
	    propagate(marks, sandbox, "annotations", ANNOTATION_ANNOTATIONS) < 0 ||
	    set_text(labels, LABEL_CREATED_BY, creator(sandbox)) < 0)
		return NULL;
	if (controller_kind(sandbox) && set_text(labels, LABEL_TEMPLATE_REF_HASH,
						 kube_label(sandbox, LABEL_TEMPLATE_REF_HASH)) < 0)
		return NULL;
	if (sandbox_is_in_pool(sandbox) &&
	    set_text(labels, LABEL_POOL, kube_label(sandbox, LABEL_POOL)) < 0)
		return NULL;
	return take_ptr(&marks);
}

static int add_spec_hash(json_t *marks, const json_t *sandbox)
{
	return set_text(json_at(marks, "annotations"), ANNOTATION_SPEC_HASH,
			json_text(sandbox, "spec", "podSpecHash"));
}

json_t *sandbox_pod_metadata(const json_t *sandbox)
{
	auto_json json_t *metadata = sandbox_child_metadata(sandbox, kube_name(sandbox));

	if (json_object_update_new(metadata, pod_marks(sandbox)) < 0 ||
	    add_spec_hash(metadata, sandbox) < 0)
		return NULL;
	return take_ptr(&metadata);
}

static int remove_unwanted(json_t *changes, const json_t *current, const json_t *wanted,
			   const char *list)
{
	struct span key;

	/* Whoever can edit the list must not have us lift a quarantine for them. */
	while (take_key(&list, &key))
		if (value_of(current, key) && !value_of(wanted, key) &&
		    !span_equal(key, span_from(LABEL_QUARANTINED)) &&
		    json_object_setn(changes, (const char *)key.ptr, key.len, json_null()) < 0)
			return -ENOMEM;
	return 0;
}

static json_t *changes_to(const json_t *pod, const json_t *marks, const char *field,
			  const char *list, const char *our_keys)
{
	json_t *current = json_at(pod, "metadata", field), *wanted = json_at(marks, field), *value;
	auto_json json_t *changes = json_object();
	const char *key;

	json_object_foreach(wanted, key, value)
		if (!json_equal(value, json_at(current, key)) &&
		    json_object_set(changes, key, value) < 0)
			return NULL;
	if (remove_unwanted(changes, current, wanted, kube_annotation(pod, list)) < 0 ||
	    remove_unwanted(changes, current, wanted, our_keys) < 0)
		return NULL;
	return take_ptr(&changes);
}

json_t *sandbox_pod_patch(const json_t *sandbox, const json_t *pod)
{
	auto_json json_t *marks = pod_marks(sandbox), *labels = NULL, *annotations = NULL;
	/* A pod that we did not make is taken to match the template, unless it has no class. */
	bool lacks_hash = !kube_annotation(pod, ANNOTATION_SPEC_HASH) &&
			  json_text(pod, "spec", "runtimeClassName");

	if (!marks || (lacks_hash && add_spec_hash(marks, sandbox) < 0))
		return NULL;
	labels = changes_to(pod, marks, "labels", ANNOTATION_LABELS, LABELS_FROM_SANDBOX);
	annotations =
		changes_to(pod, marks, "annotations", ANNOTATION_ANNOTATIONS, ANNOTATION_LISTS);
	if (labels && annotations && !json_object_size(labels) && !json_object_size(annotations))
		return json_object();
	return json_pack("{s{sO sO}}", "metadata", "labels", labels, "annotations", annotations);
}

static bool is_offered(const json_t *object)
{
	return text_equal(kube_label(object, LABEL_ADOPTABLE), "true");
}

bool sandbox_has_ties(const json_t *object)
{
	return owning_sandbox(object) || is_offered(object) || kube_label(object, LABEL_NAME_HASH);
}

bool sandbox_may_adopt(const json_t *sandbox, const json_t *object)
{
	char hash[NAME_HASH_SIZE];

	/* What this very Sandbox had was orphaned, perhaps by a deletion that we have yet to see.
	 */
	if (kube_controller(object).uid ||
	    text_equal(kube_label(object, LABEL_SANDBOX_UID), kube_uid(sandbox)))
		return false;
	sandbox_name_hash(kube_name(sandbox), hash);
	return is_offered(object) || text_equal(kube_label(object, LABEL_NAME_HASH), hash);
}

json_t *sandbox_adoption_patch(const json_t *sandbox)
{
	return json_pack("{s{so so}}", "metadata", "labels", sandbox_own_labels(sandbox),
			 "ownerReferences", owner_references(sandbox));
}

int sandbox_keep_ties(json_t *kept, const json_t *whole)
{
	static const char *const labels[] = { LABEL_ADOPTABLE, LABEL_NAME_HASH, LABEL_SANDBOX_UID };

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++)
		if (kube_keep(kept, whole, "metadata", "labels", labels[i]) < 0)
			return -ENOMEM;
	return kube_keep_controller(kept, whole);
}

static int copy_listed(json_t *to, const json_t *from, const char *list)
{
	struct span key;

	while (take_key(&list, &key))
		if (value_of(from, key) &&
		    json_object_setn(to, (const char *)key.ptr, key.len, value_of(from, key)) < 0)
			return -ENOMEM;
	return 0;
}

int sandbox_keep_annotations(json_t *kept, const json_t *pod)
{
	const json_t *all = json_at(pod, "metadata", "annotations");
	auto_json json_t *few = json_object();

	if (copy_listed(few, all, ANNOTATION_LISTS "," ANNOTATION_SPEC_HASH) < 0 ||
	    copy_listed(few, all, json_text(all, ANNOTATION_ANNOTATIONS)) < 0 ||
	    json_object_set(json_at(kept, "metadata"), "annotations", few) < 0)
		return -ENOMEM;
	return 0;
}
