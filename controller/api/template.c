#include "controller/api/template.h"

#include "controller/api/sandbox.h"
#include "controller/api/sandbox_hash.h"
#include "controller/snapshot/restore.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define CANONICAL (JSON_COMPACT | JSON_SORT_KEYS)

static json_t *hash_of(const json_t *value)
{
	auto_free char *text = json_dumps(value, CANONICAL | JSON_ENCODE_ANY);
	char hash[NAME_HASH_SIZE];

	if (!text)
		return NULL;
	sandbox_name_hash(text, hash);
	return json_string(hash);
}

static json_t *with_defaults(json_t *given)
{
	auto_json json_t *spec = json_is_object(given) ? json_copy(given) : json_object();

	if (!json_at(spec, "automountServiceAccountToken") &&
	    json_object_set_new(spec, "automountServiceAccountToken", json_false()) < 0)
		return NULL;
	return take_ptr(&spec);
}

/* The hash of all that an edit must touch to outdate a Sandbox. Either kind of object has it. */
static json_t *substance(const json_t *object, const json_t *pod)
{
	auto_json json_t *volumes = json_array(), *all = NULL;
	char hash[SPEC_HASH_SIZE];
	const json_t *volume;
	size_t i;

	json_array_foreach(json_at(object, "spec", "volumeClaimTemplates"), i, volume)
		if (json_array_append_new(volumes,
					  json_pack("[O? O?]", json_at(volume, "metadata", "name"),
						    json_at(volume, "spec"))) < 0)
			return NULL;
	all = json_pack("[O O O?]", pod, volumes, json_at(object, "spec", "service"));
	return all && sandbox_spec_hash(all, hash) == 0 ? json_string(hash) : NULL;
}

/* A template that is annotated as a fork hands that to its Sandboxes, through their pod template.
 */
static json_t *with_origin(const json_t *whole)
{
	struct restore_wish wish = restore_wish_of_sandbox(whole);
	json_t *given = json_at(whole, "spec", "podTemplate");
	auto_json json_t *copy = NULL, *origin = NULL;

	if (!wish.name || !json_is_object(given))
		return json_incref(given ?: json_null());
	copy = json_deep_copy(given);
	origin = json_pack("{s{s{ss ss*}}}", "metadata", "annotations", ANNOTATION_RESTORE_FROM,
			   wish.name, ANNOTATION_RESTORE_MODE, wish.mode);
	return json_object_update_recursive(copy, origin) < 0 ? NULL : take_ptr(&copy);
}

int template_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	static const char *const fields[] = {
		"volumeClaimTemplates",	  "service",
		"networkPolicy",	  "networkPolicyManagement",
		"envVarsInjectionPolicy", "volumeClaimTemplatesPolicy"
	};
	const json_t *spec = json_at(whole, "spec");
	auto_json json_t *pod = with_defaults(json_at(spec, "podTemplate", "spec"));
	auto_free char *text = json_dumps(pod, CANONICAL);
	auto_json json_t *pod_template = with_origin(whole);
	auto_json json_t *own =
		json_pack("{s{ss sO}}", "spec", "podSpec", text, "podTemplate", pod_template);
	auto_json json_t *all =
		json_pack("[O? O? O?]", pod_template, json_at(spec, "volumeClaimTemplates"),
			  json_at(spec, "service"));

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (kube_keep(kept, whole, "spec", fields[i]) < 0)
			return -ENOMEM;
	if (!own || kube_keep(kept, own, "spec", "podSpec") < 0 ||
	    json_object_set_new(kept, "substance", substance(whole, pod)) < 0 ||
	    json_object_set_new(kept, "hash", hash_of(all)) < 0 ||
	    json_object_set_new(kept, "podHash", hash_of(pod_template)) < 0 ||
	    kube_keep(kept, own, "spec", "podTemplate", "metadata") < 0)
		return -ENOMEM;
	return kube_keep(kept, whole, "metadata", "labels", LABEL_TEMPLATE_REF_HASH);
}

static json_t *pod_metadata(const json_t *template, const char *field)
{
	const json_t *given = json_at(template, "spec", "podTemplate", "metadata", field);

	return json_is_object(given) ? json_deep_copy(given) : json_object();
}

json_t *template_sandbox(const json_t *template)
{
	const json_t *volumes = json_at(template, "spec", "volumeClaimTemplates");
	auto_json json_t *labels = pod_metadata(template, "labels");
	auto_json json_t *annotations = pod_metadata(template, "annotations");
	auto_json json_t *copied = json_deep_copy(volumes);
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(template), hash);
	if (!annotations || (volumes && !copied) ||
	    json_object_set_new(labels, LABEL_TEMPLATE_REF_HASH, json_string(hash)) < 0)
		return NULL;
	return json_pack("{s{ss s{ss} s{ss}} s{s{s{sO sO*} so} sO* sO*}}", "metadata", "namespace",
			 kube_namespace(template), "labels", LABEL_TEMPLATE_REF_HASH, hash,
			 "annotations", ANNOTATION_TEMPLATE_REF, kube_name(template), "spec",
			 "podTemplate", "metadata", "labels", labels, "annotations",
			 json_object_size(annotations) ? annotations : NULL, "spec",
			 sandbox_pod_spec(template), "volumeClaimTemplates",
			 json_array_size(copied) ? copied : NULL, "service",
			 json_at(template, "spec", "service"));
}

/* Upstream's controller gives a pod public resolvers that its template does not ask for. */
static bool drop_public_resolvers(json_t *pod)
{
	auto_json json_t *public = json_pack("{s[ss]}", "nameservers", "8.8.8.8", "1.1.1.1");

	return json_equal(json_at(pod, "dnsConfig"), public) &&
	       json_object_del(pod, "dnsConfig") == 0 && json_object_del(pod, "dnsPolicy") == 0;
}

/* Short of memory it says no, so that nothing is deleted on a guess. */
static bool differs(const json_t *template, const json_t *sandbox, const json_t *pod)
{
	auto_json json_t *hash = substance(sandbox, pod);

	return hash && !json_equal(hash, json_at(template, "substance"));
}

bool template_outdates(const json_t *template, const json_t *sandbox)
{
	auto_json json_t *pod = NULL;

	if (!text_equal(kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF), kube_name(template)))
		return true;
	/* Not only quicker: what a webhook did to a new Sandbox must not have it made again. */
	if (text_equal(kube_label(sandbox, LABEL_TEMPLATE_HASH), json_text(template, "hash")))
		return false;
	if (!restore_wishes_agree(restore_wish_of_sandbox(template),
				  restore_wish_of_sandbox(sandbox)))
		return true;
	pod = sandbox_pod_spec(sandbox);
	return differs(template, sandbox, pod) &&
	       (!drop_public_resolvers(pod) || differs(template, sandbox, pod));
}

int template_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct kube_cache *templates = controller->caches[CACHE_TEMPLATES];
	const json_t *template = kube_cache_get(templates, work->namespace, work->name);
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(work->name, hash);
	if (!template || kube_is_deleting(template) || work->failure ||
	    text_equal(kube_label(template, LABEL_TEMPLATE_REF_HASH), hash))
		return 0;
	return kube_work_patch(
		work, templates, template, KUBE_MERGE, NULL,
		json_pack("{s{s{ss}}}", "metadata", "labels", LABEL_TEMPLATE_REF_HASH, hash));
}

void template_observe(struct controller *controller, enum cache_id cache, UNUSED const json_t *old,
		      const json_t *new)
{
	if (cache == CACHE_TEMPLATES && new)
		kube_queue_add(controller->queues[QUEUE_TEMPLATES], kube_namespace(new),
			       kube_name(new));
}
