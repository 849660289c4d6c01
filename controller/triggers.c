#include "controller/triggers.h"

#include "controller/api/network_policy.h"
#include "controller/egress/binding.h"
#include "controller/egress/enforcement.h"
#include "controller/egress/peers.h"
#include "controller/egress/policy.h"
#include "controller/egress/roster.h"
#include "controller/index.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/triggers_state.h"
#include "lib/loop.h"
#include "lib/shortage.h"

static json_t *pods_in(const struct controller *controller, const char *namespace)
{
	return kube_cache_in(controller->caches[CACHE_PODS], namespace);
}

static json_t *policies_in(const struct controller *controller, const char *namespace)
{
	return kube_cache_in(controller->caches[CACHE_POLICIES], namespace);
}

/* These three return how many pods they looked at. */
static size_t mark_selected(struct controller *controller, const json_t *policy)
{
	auto_json json_t *pods = roster_pods_near(
		controller->triggers->roster, pods_in(controller, kube_namespace(policy)), policy);
	const json_t *pod;
	const char *name;

	shortage_unless(pods);
	json_object_foreach(pods, name, pod)
		if (binding_selects(controller, policy, pod))
			planner_mark(controller->planner, pod);
	return json_object_size(pods);
}

static size_t mark_targets(struct controller *controller, const json_t *policy)
{
	auto_json json_t *pods = roster_targets_near(
		controller->triggers->roster, pods_in(controller, kube_namespace(policy)), policy);
	const json_t *pod;
	const char *name;

	shortage_unless(pods);
	json_object_foreach(pods, name, pod)
		if (policy_targets(policy, pod))
			planner_mark(controller->planner, pod);
	return json_object_size(pods);
}

static size_t mark_all(struct controller *controller, const json_t *policy)
{
	if (policy_is_cluster_wide(policy))
		planner_mark_all(controller->planner);
	else
		planner_mark_namespace(controller->planner, kube_namespace(policy));
	return SIZE_MAX;
}

/*
 * For one of several policies of a namespace. Once they have looked at more pods than there are,
 * as *seen counts, marking every pod is quicker than going on.
 */
static void mark_with(struct controller *controller, const json_t *policy,
		      size_t (*mark)(struct controller *, const json_t *), size_t *seen)
{
	if (*seen == SIZE_MAX)
		return;
	if (policy_is_cluster_wide(policy) ||
	    *seen > json_object_size(pods_in(controller, kube_namespace(policy))))
		*seen = mark_all(controller, policy);
	else
		*seen += mark(controller, policy);
}

void triggers_refresh(struct controller *controller, const json_t *policy, size_t *seen)
{
	mark_with(controller, policy, mark_selected, seen);
	enforcement_review(controller, policy);
}

static void refresh_namespace(struct controller *controller, const char *namespace)
{
	planner_mark_namespace(controller->planner, namespace);
	enforcement_on_namespace(controller, namespace);
}

/* A pod and its claim, before or after a change. */
struct standing {
	const json_t *pod, *claim;
};

static bool is_selected(const json_t *policy, struct standing standing)
{
	return standing.pod && policy_selects(policy, standing.pod, standing.claim);
}

/* The address that the policy's targets admit for this pod, or "". */
static const char *source_address(const json_t *policy, struct standing standing)
{
	return peers_can_include(standing.pod) && is_selected(policy, standing)
		       ? pod_address(standing.pod)
		       : "";
}

static bool is_target(const json_t *policy, struct standing standing)
{
	return peers_can_include(standing.pod) && policy_targets(policy, standing.pod);
}

static int add_near(const struct controller *controller, struct standing standing, json_t *near)
{
	if (!standing.pod)
		return 0;
	return json_object_update_new(
		near, roster_policies_near(controller->triggers->roster,
					   policies_in(controller, kube_namespace(standing.pod)),
					   standing.pod, standing.claim));
}

static void follow_policies(struct controller *controller, struct standing old, struct standing new)
{
	auto_json json_t *near = json_object();
	const json_t *policy;
	const char *name;
	size_t seen = 0;

	shortage_unless(add_near(controller, old, near) == 0 &&
			add_near(controller, new, near) == 0);
	json_object_foreach(near, name, policy) {
		bool was_selected = is_selected(policy, old), selected = is_selected(policy, new);

		if (was_selected != selected)
			planner_mark(controller->planner, new.pod);
		if (was_selected || selected)
			enforcement_review_later(controller, policy);
		if (!policy_has_peers(policy))
			continue;
		if (!text_equal(source_address(policy, old), source_address(policy, new)))
			mark_with(controller, policy, mark_targets, &seen);
		if (old.pod != new.pod && (is_target(policy, old) || is_target(policy, new)))
			mark_with(controller, policy, mark_selected, &seen);
	}
}

static void enrol(struct controller *controller, const json_t *pod)
{
	if (json_at(controller->triggers->rostered, kube_namespace(pod)))
		shortage_unless(roster_put_pod(controller->triggers->roster, pod,
					       binding_claim(controller, pod)) == 0);
}

void triggers_on_pod(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;
	bool moved = !SAME(old, new, "addresses");
	bool changed = !old || !new || pod_needs_plan(old) != pod_needs_plan(new) ||
		       pod_has_finished(old) != pod_has_finished(new) ||
		       !SAME(old, new, "spec", "shape") || !SAME(old, new, "metadata", "labels") ||
		       !kube_same_controller(old, new);

	if (!changed && !moved)
		return;
	if (new)
		enrol(controller, new);
	else
		roster_remove_pod(controller->triggers->roster, old);
	if (!controller_is_synced(controller))
		return;
	if (pod_needs_plan(old) && !pod_needs_plan(new))
		planner_drop(controller->planner, old);
	if (changed)
		planner_mark(controller->planner, new);
	if ((enforcement_counts(old) || enforcement_counts(new)) &&
	    policies_in(controller, kube_namespace(new ?: old)))
		follow_policies(controller,
				(struct standing){ old, binding_claim(controller, old) },
				(struct standing){ new, binding_claim(controller, new) });
	if (moved)
		triggers_follow_addresses(controller, old, new);
}

void triggers_on_claim(struct controller *controller, const json_t *pod, const json_t *old_claim)
{
	enrol(controller, pod);
	fleet_note_claim(controller->fleet, kube_uid(pod), binding_claim(controller, pod));
	if (controller_is_synced(controller) && policies_in(controller, kube_namespace(pod)))
		follow_policies(controller, (struct standing){ pod, old_claim },
				(struct standing){ pod, binding_claim(controller, pod) });
}

static void enrol_policy(struct controller *controller, const json_t *policy)
{
	struct triggers *triggers = controller->triggers;
	json_t *pods = pods_in(controller, kube_namespace(policy)), *pod;
	const char *name;

	shortage_unless(roster_put_policy(triggers->roster, policy) == 0);
	if (json_at(triggers->rostered, kube_namespace(policy)))
		return;
	shortage_unless(json_object_set(triggers->rostered, kube_namespace(policy), json_true()) ==
			0);
	json_object_foreach(pods, name, pod)
		enrol(controller, pod);
}

static void mark_involved(struct controller *controller, const json_t *policy)
{
	if (!policy)
		return;
	mark_selected(controller, policy);
	mark_targets(controller, policy);
}

void triggers_on_policy(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;

	if (SAME(old, new, "compiled") && SAME(old, new, "metadata", "deletionTimestamp"))
		return;
	triggers_follow_users(controller->triggers, old, new);
	if (!new)
		roster_remove_policy(controller->triggers->roster, old);
	else if (!policy_is_cluster_wide(new))
		enrol_policy(controller, new);
	if (!controller_is_synced(controller))
		return;
	network_policy_review(controller, kube_namespace(new ?: old));
	if (policy_is_cluster_wide(new ?: old)) {
		planner_mark_all(controller->planner);
		/* Pods' plans lead to a review of their policies, but a policy need not have a pod.
		 */
		enforcement_on_cluster(controller);
	} else {
		mark_involved(controller, old);
		mark_involved(controller, new);
	}
}

void triggers_on_namespace(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;
	const char *namespace = kube_name(new ?: old);

	if (!new && !policies_in(controller, namespace))
		json_object_del(controller->triggers->rostered, namespace);
	refresh_namespace(controller, namespace);
	network_policy_review(controller, namespace);
}

void triggers_on_credential(void *ctx, const char *namespace, const char *pod)
{
	struct controller *controller = ctx;

	if (pod)
		planner_mark(controller->planner,
			     kube_cache_get(controller->caches[CACHE_PODS], namespace, pod));
	else
		refresh_namespace(controller, namespace);
}

void triggers_on_secret(void *ctx, const char *namespace, const char *secret)
{
	struct controller *controller = ctx;
	auto_json json_t *policies =
		roster_policies_using(controller->triggers->roster,
				      policies_in(controller, namespace), namespace, secret);
	const json_t *policy;
	const char *name;
	size_t seen = 0;

	shortage_unless(policies);
	json_object_foreach(policies, name, policy)
		triggers_refresh(controller, policy, &seen);
}

void triggers_repair(struct controller *controller)
{
	json_t *cluster_policies = kube_cache_in(controller->caches[CACHE_CLUSTER_POLICIES], "");
	const char *namespace, *name;
	json_t *objects, *each;

	json_object_clear(controller->triggers->rostered);
	json_object_foreach(cluster_policies, name, each)
		triggers_follow_users(controller->triggers, NULL, each);
	json_object_foreach(kube_cache_all(controller->caches[CACHE_POLICIES]), namespace,
			    objects) {
		json_object_foreach(objects, name, each) {
			triggers_follow_users(controller->triggers, NULL, each);
			enrol_policy(controller, each);
		}
	}
	json_object_foreach(kube_cache_all(controller->caches[CACHE_SLICES]), namespace, objects)
		json_object_foreach(objects, name, each)
			triggers_on_slice(controller, each, each);
}

const struct roster *triggers_roster(const struct triggers *triggers)
{
	return triggers->roster;
}

struct triggers *triggers_new(struct controller *controller)
{
	struct triggers *triggers = malloc(sizeof(*triggers));

	if (!triggers)
		return NULL;
	*triggers = (struct triggers){ .controller = controller,
				       .roster = roster_new(),
				       .rostered = json_object(),
				       .endpoints = index_new(),
				       .slices = json_object(),
				       .users = json_object(),
				       .departed = json_object(),
				       .sweep = timer_new(triggers_sweep, triggers) };
	if (triggers->roster && triggers->rostered && triggers->endpoints && triggers->slices &&
	    triggers->users && triggers->departed && triggers->sweep)
		return triggers;
	triggers_free(triggers);
	return NULL;
}

void triggers_free(struct triggers *triggers)
{
	if (!triggers)
		return;
	roster_free(triggers->roster);
	json_decref(triggers->rostered);
	index_free(triggers->endpoints);
	json_decref(triggers->slices);
	json_decref(triggers->users);
	json_decref(triggers->departed);
	timer_free(triggers->sweep);
	free(triggers);
}
