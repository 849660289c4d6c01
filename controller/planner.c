/*
 * Namespaces take turns, a pod at a time, and the loop runs between short spells of that. However
 * much work one tenant causes, another's next plan waits for only one of that tenant's.
 */
#include "controller/planner.h"

#include "controller/addresses.h"
#include "controller/api/claim.h"
#include "controller/api/network_policy.h"
#include "controller/api/sandbox_save.h"
#include "controller/egress/binding.h"
#include "controller/egress/enforcement.h"
#include "controller/host_paths.h"
#include "controller/pod.h"
#include "controller/profile/profile.h"
#include "controller/quarantine.h"
#include "controller/snapshot/restore.h"
#include "controller/snapshot/snapshot.h"
#include "controller/trace/tracing.h"
#include "controller/triggers.h"
#include "controller/vault/vault.h"
#include "lib/clock.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/shortage.h"

#define SPELL_MS 5
#define RETRY_MS 1000

struct planner {
	struct controller *controller;
	json_t *marked; /* pods' names as keys, by namespace, both in order of their turn */
	struct timer *timer, *retry;
	bool started;
};

static const json_t *claim_of(void *controller, const json_t *pod)
{
	return binding_claim(controller, pod);
}

static json_t *resolve(void *ctx, const json_t *rule, const json_t *pod)
{
	const struct controller *controller = ctx;

	return vault_resolve(controller->vault, rule, pod);
}

static int check(void *ctx, const json_t *rule, const char *namespace, const json_t *pod,
		 struct error *err)
{
	const struct controller *controller = ctx;

	return vault_check(controller->vault, rule, namespace, pod, err);
}

struct world planner_world(const struct planner *planner, const char *namespace)
{
	const struct controller *controller = planner->controller;
	struct kube_cache *const *caches = controller->caches;

	return (struct world){
		.namespace = kube_cache_get(caches[CACHE_NAMESPACES], "", namespace),
		.pods = kube_cache_in(caches[CACHE_PODS], namespace),
		.policies = kube_cache_in(caches[CACHE_POLICIES], namespace),
		.departed = triggers_departed(controller->triggers, namespace),
		.cluster_policies = kube_cache_in(caches[CACHE_CLUSTER_POLICIES], ""),
		.services = kube_cache_all(caches[CACHE_SERVICES]),
		.slices = triggers_slices(controller->triggers),
		.node_addresses = addresses_of_nodes(controller->addresses),
		.roster = triggers_roster(controller->triggers),
		.cluster_domain = controller->settings->cluster_domain,
		.claim_of = claim_of,
		.resolve = resolve,
		.check = check,
		.ctx = planner->controller,
	};
}

void planner_drop(struct planner *planner, const json_t *pod)
{
	vault_release(planner->controller->vault, kube_uid(pod));
	fleet_drop(planner->controller->fleet, kube_uid(pod));
	enforcement_on_plan(planner->controller, pod);
	network_policy_on_plan(planner->controller, pod);
}

/*
 * The pod's old plan may allow what is now revoked. This notes no shortage, or a pod that always
 * fails would stop the controller for every tenant.
 */
static void give_up(struct planner *planner, const json_t *pod)
{
	planner_drop(planner, pod);
	if (timer_running(planner->retry))
		return;
	log_warning("%s/%s has no plan until the next try", kube_namespace(pod), kube_name(pod));
	timer_start(planner->retry, RETRY_MS);
}

static void retry(void *ctx)
{
	struct planner *planner = ctx;
	json_t *all = kube_cache_all(planner->controller->caches[CACHE_PODS]), *pods, *pod;
	const char *namespace, *name;

	json_object_foreach(all, namespace, pods) {
		json_object_foreach(pods, name, pod) {
			if (!fleet_plan(planner->controller->fleet, kube_uid(pod)))
				planner_mark(planner, pod);
		}
	}
}

static void update(struct planner *planner, const json_t *pod)
{
	struct controller *controller = planner->controller;
	struct world world = planner_world(planner, kube_namespace(pod));
	auto_json json_t *plan = NULL, *findings = NULL;

	tracing_before_plan(controller);
	vault_release(controller->vault, kube_uid(pod));
	if (plan_compile(&world, pod, &plan, &findings) < 0 ||
	    host_paths_plan(plan, controller->settings->host_path_prefixes) < 0 ||
	    restore_plan_wish(pod, plan) < 0 || profile_plan(controller, pod, plan) < 0 ||
	    restore_plan(controller, pod, plan) < 0 ||
	    sandbox_save_plan(controller, pod, plan) < 0 ||
	    quarantine_plan(controller, pod, plan) < 0 || controller->damaged ||
	    fleet_assign(controller->fleet, pod_node(pod), plan, findings) < 0)
		give_up(planner, pod);
	tracing_after_plan(controller, pod);
	fleet_note_claim(controller->fleet, kube_uid(pod), binding_claim(controller, pod));
	snapshot_on_plan(controller, pod);
	enforcement_on_plan(controller, pod);
	network_policy_on_plan(controller, pod);
}

static void take_turn(struct planner *planner)
{
	void *first = json_object_iter(planner->marked);
	auto_json json_t *names = json_incref(json_object_iter_value(first));
	const char *namespace = json_object_iter_key(first);
	const char *name = json_object_iter_key(json_object_iter(names));
	const json_t *pod =
		kube_cache_get(planner->controller->caches[CACHE_PODS], namespace, name ?: "");

	if (name)
		json_object_del(names, name);
	if (!pod_needs_plan(pod) && json_object_size(names))
		return;
	json_object_del(planner->marked, namespace);
	if (json_object_size(names))
		shortage_unless(json_object_set(planner->marked, kube_namespace(pod), names) == 0);
	if (!pod_needs_plan(pod))
		return;
	update(planner, pod);
	/* An unchanged plan brings no acknowledgement. */
	claim_on_plan(planner->controller, pod);
}

static bool has_work(const struct planner *planner)
{
	return json_object_size(planner->marked) && !planner->controller->damaged;
}

static void work(void *ctx)
{
	struct planner *planner = ctx;
	int64_t until_ms = clock_monotonic_ms() + SPELL_MS;

	while (has_work(planner) && clock_monotonic_ms() < until_ms)
		take_turn(planner);
	/* With no delay, libuv would run this again before it polls. */
	if (has_work(planner))
		timer_start(planner->timer, 1);
}

void planner_mark(struct planner *planner, const json_t *pod)
{
	const char *namespace = kube_namespace(pod);

	if (!planner->started || !pod_needs_plan(pod))
		return;
	if (!json_at(planner->marked, namespace))
		json_object_set_new(planner->marked, namespace, json_object());
	if (json_object_set(json_at(planner->marked, namespace), kube_name(pod), json_true()) < 0)
		give_up(planner, pod);
	if (!timer_running(planner->timer))
		timer_start(planner->timer, 0);
}

void planner_mark_namespace(struct planner *planner, const char *namespace)
{
	json_t *pods = kube_cache_in(planner->controller->caches[CACHE_PODS], namespace), *pod;
	const char *name;

	json_object_foreach(pods, name, pod)
		planner_mark(planner, pod);
}

void planner_mark_all(struct planner *planner)
{
	json_t *all = kube_cache_all(planner->controller->caches[CACHE_PODS]), *pods;
	const char *namespace;

	json_object_foreach(all, namespace, pods)
		planner_mark_namespace(planner, namespace);
}

bool planner_is_marked(const struct planner *planner, const json_t *pod)
{
	return json_at(planner->marked, kube_namespace(pod), kube_name(pod));
}

void planner_flush_pod(struct planner *planner, const json_t *pod)
{
	if (!planner->controller->damaged &&
	    json_object_del(json_at(planner->marked, kube_namespace(pod)), kube_name(pod)) == 0 &&
	    pod_needs_plan(pod))
		update(planner, pod);
}

void planner_flush(struct planner *planner)
{
	while (has_work(planner))
		take_turn(planner);
}

void planner_start(struct planner *planner)
{
	planner->started = true;
	planner_mark_all(planner);
	planner_flush(planner);
}

struct planner *planner_new(struct controller *controller)
{
	struct planner *planner = malloc(sizeof(*planner));

	if (!planner)
		return NULL;
	*planner = (struct planner){ .controller = controller,
				     .marked = json_object(),
				     .timer = timer_new(work, planner),
				     .retry = timer_new(retry, planner) };
	if (planner->marked && planner->timer && planner->retry)
		return planner;
	planner_free(planner);
	return NULL;
}

void planner_free(struct planner *planner)
{
	if (!planner)
		return;
	json_decref(planner->marked);
	timer_free(planner->timer);
	timer_free(planner->retry);
	free(planner);
}
