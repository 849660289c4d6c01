#include "controller/api/network_policy.h"

#include "controller/api/lineage.h"
#include "controller/api/network_spec.h"
#include "controller/api/sandbox_hash.h"
#include "controller/egress/binding.h"
#include "controller/egress/policy.h"
#include "controller/egress/rule.h"
#include "controller/index.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/shortage.h"
#include "lib/upstream_proxy.h"

#define SUFFIX "-network-policy"
#define REASON "NetworkPolicyIncomplete"
#define GATHER_MS 50
/* A run looks at every policy and pod of the namespace, so where there are more it waits longer. */
#define OBJECTS_PER_MS 8
#define TEMPLATES_PER_WAIT 16
/* Pods seldom make a difference. */
#define POD_GATHER_MS 1000
/* Nothing announces a change to the corporate proxy's file. */
#define REREAD_MS 60000

int network_policy_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	if (!text_equal(kube_controller(whole).kind, "SandboxTemplate"))
		return 0;
	return kube_keep_controller(kept, whole) ?: kube_keep(kept, whole, "spec");
}

static json_t *all_in(const struct controller *controller, enum cache_id cache,
		      const char *namespace)
{
	return kube_cache_in(controller->caches[cache], namespace);
}

static bool is_managed(const json_t *template)
{
	return !text_equal(json_text(template, "spec", "networkPolicyManagement"), "Unmanaged");
}

static void review_after(struct controller *controller, const json_t *template, uint64_t delay_ms)
{
	const char *namespace = kube_namespace(template);
	size_t n_objects = json_object_size(all_in(controller, CACHE_POLICIES, namespace)) +
			   json_object_size(all_in(controller, CACHE_PODS, namespace));
	size_t n_runs = 1 + json_object_size(all_in(controller, CACHE_TEMPLATES, namespace)) /
				    TEMPLATES_PER_WAIT;

	if (is_managed(template))
		kube_queue_add_after(controller->queues[QUEUE_NETWORK_POLICIES], namespace,
				     kube_name(template),
				     delay_ms + n_runs * n_objects / OBJECTS_PER_MS);
}

static int note_parts(const struct controller *controller, const json_t *policy, const json_t *pod,
		      json_t *selecting, json_t *leading)
{
	const json_t *rules = policy_has_peers(policy) ? policy_rules(policy) : NULL, *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (rule_contains(rule, "sandboxes", pod) &&
		    json_object_set(leading, json_text(rule, "id"), json_true()) < 0)
			return -ENOMEM;
	if (!binding_selects(controller, policy, pod))
		return 0;
	return json_object_set(selecting, policy_id(policy), json_true()) < 0 ? -ENOMEM : 0;
}

/* A plan's findings name the policies that concern its pod, so they need no second search. */
static int note_policies(const struct controller *controller, const struct world *world,
			 const json_t *pod, json_t *selecting, json_t *leading)
{
	json_t *findings = fleet_findings(controller->fleet, kube_uid(pod)), *finding;
	const char *id;

	json_object_foreach(findings, id, finding) {
		const char *name = strchr(id, '/');
		const json_t *policy = json_at(
			text_after(id, POLICY_KIND) ? world->policies : world->cluster_policies,
			name ? name + 1 : "");

		if (policy && (policy_has_peers(policy) || !json_at(selecting, id)) &&
		    note_parts(controller, policy, pod, selecting, leading) < 0)
			return -ENOMEM;
	}
	return 0;
}

static bool is_stranger(const json_t *sandbox, const json_t *template)
{
	const char *maker = kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF);
	char hash[NAME_HASH_SIZE], other[NAME_HASH_SIZE];

	if (!maker || text_equal(maker, kube_name(template)))
		return false;
	sandbox_name_hash(kube_name(template), hash);
	sandbox_name_hash(maker, other);
	return text_equal(hash, other);
}

/* Two names can have one hash, and then each NetworkPolicy would add to the other's pods' rights.
 */
static json_t *strangers_of(const struct controller *controller, const json_t *template,
			    const char *hash)
{
	const char *namespace = kube_namespace(template);
	bool collides = index_count(controller->templates_by_hash, namespace, hash) > 1;
	auto_json json_t *sandboxes =
		kube_choose(collides ? all_in(controller, CACHE_SANDBOXES, namespace) : NULL,
			    is_stranger, template);
	auto_json json_t *uids = sandboxes ? json_array() : NULL;
	const json_t *sandbox;
	size_t i;

	json_array_foreach(sandboxes, i, sandbox)
		if (json_array_append(uids, json_at(sandbox, "metadata", "uid")) < 0)
			return NULL;
	return take_ptr(&uids);
}

/* The hash of its template, for a Sandbox's pod that has no proxy. Otherwise NULL. */
static const char *hash_if_unconfined(const json_t *pod)
{
	return !pod_has_our_class(pod) && owning_sandbox(pod) && !pod_has_finished(pod)
		       ? kube_label(pod, LABEL_TEMPLATE_REF_HASH)
		       : NULL;
}

/* One that upstream's controller made, or an earlier version of the template. */
static const json_t *find_unconfined(const struct controller *controller, const json_t *template)
{
	json_t *pods = all_in(controller, CACHE_PODS, kube_namespace(template)), *pod;
	char hash[NAME_HASH_SIZE];
	const char *name;

	sandbox_name_hash(kube_name(template), hash);
	json_object_foreach(pods, name, pod)
		if (text_equal(hash_if_unconfined(pod), hash))
			return pod;
	return NULL;
}

/* As network_spec(). */
static int wanted_spec(const struct controller *controller, const json_t *template, bool unconfined,
		       json_t **ret)
{
	struct world world = planner_world(controller->planner, kube_namespace(template));
	struct network_view view = { .world = &world,
				     .template = template,
				     .unconfined = unconfined,
				     .label_domains = controller->settings->allowed_label_domains };
	auto_json json_t *selecting = json_object(), *leading = json_object();
	auto_json json_t *corporate = NULL, *strangers = NULL;
	json_t *pods = world.policies || world.cluster_policies ? (json_t *)world.pods : NULL, *pod;
	char hash[NAME_HASH_SIZE];
	const char *name;

	sandbox_name_hash(kube_name(template), hash);
	strangers = strangers_of(controller, template, hash);
	/* A setting that cannot be read gives sandboxes no corporate proxy either. */
	if (!strangers ||
	    upstream_proxy_read(controller->settings->upstream_proxy, &corporate, NULL) == -ENOMEM)
		return -ENOMEM;
	json_object_foreach(pods, name, pod)
		if (text_equal(kube_label(pod, LABEL_TEMPLATE_REF_HASH), hash) &&
		    !(json_array_size(strangers) &&
		      is_stranger(lineage_owner(controller, CACHE_SANDBOXES, pod), template)) &&
		    note_policies(controller, &world, pod, selecting, leading) < 0)
			return -ENOMEM;
	view.corporate = corporate;
	view.selecting = selecting;
	view.leading = leading;
	view.strangers = strangers;
	return network_spec(&view, ret);
}

static int warn(const struct controller *controller, const json_t *template, const char *name,
		const char *trouble)
{
	auto_free char *message = text_format("NetworkPolicy %s: %s", name, trouble);

	if (message)
		controller_warn(controller, CACHE_TEMPLATES, template, REASON, message);
	return 0;
}

static int write_spec(struct controller *controller, struct kube_work *work, const json_t *template,
		      const char *name)
{
	struct kube_cache *cache = controller->caches[CACHE_NETWORK_POLICIES];
	const json_t *present = kube_cache_get(cache, work->namespace, name);
	const json_t *unconfined = find_unconfined(controller, template);
	auto_json json_t *spec = NULL;
	char trouble[KUBE_PATH_SIZE];
	int r = wanted_spec(controller, template, unconfined, &spec);

	if (r < 0)
		return r;
	review_after(controller, template, REREAD_MS);
	if (json_equal(json_at(present, "spec"), spec))
		return 0;
	if (r > 0)
		warn(controller, template, name,
		     "the policies have too many different addresses and ports, so some stay "
		     "closed");
	if (unconfined && text_print(trouble, sizeof(trouble),
				     "pod %s is not of the class " RUNTIME_CLASS
				     ", so EgressPolicies add nothing while it runs",
				     kube_name(unconfined)) >= 0)
		warn(controller, template, name, trouble);
	if (present)
		return kube_work_patch(
			work, cache, present, KUBE_MERGE, NULL,
			json_pack("{so}", "spec", kube_diff(json_at(present, "spec"), spec)));
	return kube_work_create(work, cache,
				json_pack("{s{ss ss so} sO}", "metadata", "namespace",
					  work->namespace, "name", name, "ownerReferences",
					  lineage_references(controller, CACHE_TEMPLATES, template),
					  "spec", spec));
}

int network_policy_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct kube_cache *cache = controller->caches[CACHE_NETWORK_POLICIES];
	const json_t *template =
		kube_cache_get(controller->caches[CACHE_TEMPLATES], work->namespace, work->name);
	const json_t *present;
	char name[KUBE_PATH_SIZE];

	if (!template || kube_is_deleting(template))
		return 0;
	text_print(name, sizeof(name), "%s" SUFFIX, work->name);
	present = kube_cache_get(cache, work->namespace, name);
	if (work->failure)
		return warn(controller, template, name, work->failure->message);
	if (present && !lineage_controls(template, present))
		return is_managed(template) ? warn(controller, template, name,
						   "it exists and is not this template's, so it is "
						   "left as it is")
					    : 0;
	if (!is_managed(template))
		return present ? kube_work_delete(work, cache, present) : 0;
	return write_spec(controller, work, template, name);
}

static void review_hash(struct controller *controller, const char *namespace, const char *hash,
			uint64_t delay_ms)
{
	auto_json json_t *templates = hash ? json_object() : NULL;
	const json_t *template;
	const char *name;

	if (!hash)
		return;
	shortage_unless(index_collect(controller->templates_by_hash, namespace, hash,
				      all_in(controller, CACHE_TEMPLATES, namespace),
				      templates) == 0);
	json_object_foreach(templates, name, template)
		review_after(controller, template, delay_ms);
}

void network_policy_on_plan(struct controller *controller, const json_t *pod)
{
	if (all_in(controller, CACHE_POLICIES, kube_namespace(pod)) ||
	    all_in(controller, CACHE_CLUSTER_POLICIES, ""))
		review_hash(controller, kube_namespace(pod),
			    kube_label(pod, LABEL_TEMPLATE_REF_HASH), POD_GATHER_MS);
}

void network_policy_review(struct controller *controller, const char *namespace)
{
	json_t *all = *namespace ? NULL : kube_cache_all(controller->caches[CACHE_TEMPLATES]);
	json_t *templates = all_in(controller, CACHE_TEMPLATES, namespace), *each;
	const char *name;

	json_object_foreach(templates, name, each)
		review_after(controller, each, GATHER_MS);
	json_object_foreach(all, name, each)
		network_policy_review(controller, name);
}

static void on_template(struct controller *controller, const json_t *old, const json_t *new)
{
	const json_t *template = new ?: old;
	auto_strv struct strv keys = { 0 };
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(template), hash);
	if (new) {
		strv_add(&keys, "%s", hash);
		kube_queue_add(controller->queues[QUEUE_NETWORK_POLICIES], kube_namespace(new),
			       kube_name(new));
	}
	shortage_unless(index_put(controller->templates_by_hash, template, &keys) == 0);
	if (!old || !new)
		review_hash(controller, kube_namespace(template), hash, GATHER_MS);
}

static void on_sandbox(struct controller *controller, const json_t *sandbox)
{
	const char *maker = kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF);
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(maker ?: "", hash);
	if (index_count(controller->templates_by_hash, kube_namespace(sandbox), hash) > 1)
		review_hash(controller, kube_namespace(sandbox), hash, GATHER_MS);
}

static void on_pod(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *before = hash_if_unconfined(old), *after = hash_if_unconfined(new);

	if (text_equal(before, after))
		return;
	review_hash(controller, kube_namespace(old), before, GATHER_MS);
	review_hash(controller, kube_namespace(new), after, GATHER_MS);
}

static void on_network_policy(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *name = kube_name(new ?: old), *namespace = kube_namespace(new ?: old);
	size_t len = strlen(name) - strlen(SUFFIX);
	const json_t *template =
		strlen(name) > strlen(SUFFIX) && text_equal(name + len, SUFFIX)
			? json_object_getn(all_in(controller, CACHE_TEMPLATES, namespace), name,
					   len)
			: NULL;

	if (template)
		kube_queue_add(controller->queues[QUEUE_NETWORK_POLICIES], namespace,
			       kube_name(template));
}

void network_policy_repair(struct controller *controller)
{
	json_t *all = kube_cache_all(controller->caches[CACHE_TEMPLATES]), *templates, *each;
	const char *namespace, *name;

	json_object_foreach(all, namespace, templates)
		json_object_foreach(templates, name, each)
			on_template(controller, each, each);
}

void network_policy_observe(struct controller *controller, enum cache_id cache, const json_t *old,
			    const json_t *new)
{
	if (cache == CACHE_TEMPLATES)
		on_template(controller, old, new);
	else if (cache == CACHE_SANDBOXES && (!old || !new))
		on_sandbox(controller, new ?: old);
	else if (cache == CACHE_PODS)
		on_pod(controller, old, new);
	else if (cache == CACHE_NETWORK_POLICIES)
		on_network_policy(controller, old, new);
}
