#include "controller/controller.h"

#include "controller/addresses.h"
#include "controller/api/claim.h"
#include "controller/api/network_policy.h"
#include "controller/api/pool.h"
#include "controller/api/sandbox.h"
#include "controller/api/template.h"
#include "controller/api/volume_claims.h"
#include "controller/authority.h"
#include "controller/egress/binding.h"
#include "controller/egress/cluster_policy.h"
#include "controller/egress/enforcement.h"
#include "controller/egress/policy.h"
#include "controller/egress/services.h"
#include "controller/health.h"
#include "controller/index.h"
#include "controller/leader.h"
#include "controller/nodes.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/profile/profile.h"
#include "controller/quarantine.h"
#include "controller/queues.h"
#include "controller/reception.h"
#include "controller/repair.h"
#include "controller/runtime_class.h"
#include "controller/snapshot/ledger.h"
#include "controller/snapshot/record.h"
#include "controller/snapshot/snapshot.h"
#include "controller/trace/tracing.h"
#include "controller/triggers.h"
#include "controller/uninstall/uninstall.h"
#include "controller/usage/accounts.h"
#include "controller/versions.h"
#include "controller/view.h"
#include "controller/vitals.h"
#include "lib/kube/event.h"
#include "lib/kube/kinds.h"
#include "lib/log.h"
#include "lib/names.h"
#include "lib/text.h"

#define NAMED(name) "fieldSelector=metadata.name%3D" name

void controller_warn(const struct controller *controller, enum cache_id cache, const json_t *object,
		     const char *reason, const char *message)
{
	if (controller->leading)
		kube_warn(controller->client, kube_cache_resource(controller->caches[cache]),
			  object, reason, message);
}

void controller_warn_of(const struct controller *controller, enum cache_id cache,
			const json_t *object, const char *condition)
{
	const json_t *found = kube_condition(object, condition);

	controller_warn(controller, cache, object, json_text(found, "reason") ?: condition,
			json_text(found, "message") ?: "");
}

void controller_inform(const struct controller *controller, enum cache_id cache,
		       const json_t *object, const char *reason, const char *message)
{
	if (controller->leading)
		kube_inform(controller->client, kube_cache_resource(controller->caches[cache]),
			    object, reason, message);
}

static void notify(struct controller *controller, enum cache_id cache, const json_t *old,
		   const json_t *new)
{
	static observer_fn *const observers[] = { claim_observe, sandbox_observe, pool_observe,
						  template_observe, network_policy_observe };

	tracing_observe(controller, cache, old, new);
	/* Plans are marked first, so that no reconciler takes an outdated one for enforced. */
	binding_observe(controller, cache, old, new);
	profile_observe(controller, cache, old, new);
	snapshot_observe(controller, cache, old, new);
	accounts_observe(controller, cache, old, new);
	vitals_observe(controller, cache, old, new);
	quarantine_observe(controller, cache, old, new);
	for (size_t i = 0; i < ARRAY_SIZE(observers) && !controller->settings->external_api; i++)
		observers[i](controller, cache, old, new);
}

#define DEFINE_NOTIFIER(name, cache)                                      \
	static void name(void *ctx, const json_t *old, const json_t *new) \
	{                                                                 \
		notify(ctx, cache, old, new);                             \
	}

DEFINE_NOTIFIER(on_sandbox, CACHE_SANDBOXES)
DEFINE_NOTIFIER(on_template, CACHE_TEMPLATES)
DEFINE_NOTIFIER(on_pool, CACHE_POOLS)
DEFINE_NOTIFIER(on_claim, CACHE_CLAIMS)
DEFINE_NOTIFIER(on_profile, CACHE_PROFILES)
DEFINE_NOTIFIER(on_snapshot, CACHE_SNAPSHOTS)
DEFINE_NOTIFIER(on_volume_claim, CACHE_VOLUME_CLAIMS)
DEFINE_NOTIFIER(on_network_policy, CACHE_NETWORK_POLICIES)

static void on_pod(void *ctx, const json_t *old, const json_t *new)
{
	triggers_on_pod(ctx, old, new);
	enforcement_on_pod(ctx, old, new);
	nodes_on_pod(ctx, new);
	versions_on_pod(ctx, new);
	if (old && text_equal(kube_namespace(old), SYSTEM_NAMESPACE))
		leader_review_soon(((struct controller *)ctx)->leader);
	notify(ctx, CACHE_PODS, old, new);
}

static void on_node(void *ctx, const json_t *old, const json_t *new)
{
	nodes_on_change(ctx, old, new);
	snapshot_observe(ctx, CACHE_NODES, old, new);
	accounts_observe(ctx, CACHE_NODES, old, new);
}

static void on_policy(void *ctx, const json_t *old, const json_t *new)
{
	triggers_on_policy(ctx, old, new);
	enforcement_on_policy(ctx, old, new);
	notify(ctx, policy_is_cluster_wide(new ?: old) ? CACHE_CLUSTER_POLICIES : CACHE_POLICIES,
	       old, new);
}

static int trim_service(json_t *kept, const json_t *whole, const json_t *old)
{
	return sandbox_trim_service(kept, whole, old) ?: services_trim(kept, whole, old);
}

static void on_service(void *ctx, const json_t *old, const json_t *new)
{
	triggers_on_service(ctx, old, new);
	notify(ctx, CACHE_SERVICES, old, new);
}

static int trim_namespace(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return kube_keep(kept, whole, "metadata", "labels") ?: uninstall_trim(kept, whole);
}

static void on_namespace(void *ctx, const json_t *old, const json_t *new)
{
	triggers_on_namespace(ctx, old, new);
	uninstall_on_namespace(ctx, new);
}

static enum ip_class classify(void *ctx, struct ip_addr address)
{
	const struct controller *controller = ctx;

	return addresses_classify(controller->addresses, address);
}

static int check_visit(void *ctx, const json_t *pod, const struct vault_visit *visit,
		       struct error *err)
{
	const struct controller *controller = ctx;
	struct world world = planner_world(controller->planner, kube_namespace(pod));
	auto_json json_t *chosen =
		cluster_policies_for(world.cluster_policies, world.namespace, pod);

	if (!world.namespace)
		return error_msg(err, EAGAIN, "the pod's namespace is not known yet");
	return cluster_check_visit(chosen, visit, classify(ctx, visit->address) == IP_PRIVATE, err);
}

static bool is_elsewhere(void *ctx, const json_t *pod)
{
	const struct controller *controller = ctx;

	return !controller->leading && !fleet_serves(controller->fleet, pod_node(pod));
}

static void on_moved(void *ctx, const char *namespace, const char *name)
{
	struct controller *controller = ctx;

	if (!controller->leading)
		planner_mark(controller->planner,
			     kube_cache_get(controller->caches[CACHE_PODS], namespace, name));
}

static bool is_minting(void *ctx, const char *namespace, const char *name)
{
	const struct controller *controller = ctx;
	const json_t *pod = kube_cache_get(controller->caches[CACHE_PODS], namespace, name);

	return vault_is_minting(controller->vault, pod) ||
	       planner_is_marked(controller->planner, pod);
}

static json_t *describe_view(void *ctx)
{
	return view_describe(ctx);
}

/* Nothing acts on a partial view: a missing Secret, pod or deny would look like a deleted one. */
static void on_synced(void *ctx)
{
	struct controller *controller = ctx;

	controller->n_synced++;
	if (!controller_is_synced(controller))
		return;
	log_info("the caches are synced");
	addresses_update(controller->addresses);
	/* First, since what plans hold depends on whether it leads. */
	leader_review(controller->leader);
	planner_start(controller->planner);
	queues_add_singletons(controller);
	queues_review(controller);
}

static const struct kube_cache_spec cache_specs[N_CACHES] = {
	[CACHE_SANDBOXES] = { &kube_sandboxes, NULL, NULL, sandbox_trim, on_sandbox, on_synced },
	[CACHE_TEMPLATES] = { &kube_templates, NULL, NULL, template_trim, on_template, on_synced },
	[CACHE_POOLS] = { &kube_pools, NULL, NULL, pool_trim, on_pool, on_synced },
	[CACHE_CLAIMS] = { &kube_claims, NULL, NULL, claim_trim, on_claim, on_synced },
	[CACHE_PROFILES] = { &kube_profiles, NULL, NULL, profile_trim, on_profile, on_synced },
	[CACHE_SNAPSHOTS] = { &kube_snapshots, NULL, NULL, snapshot_trim, on_snapshot, on_synced },
	[CACHE_VOLUME_CLAIMS] = { &kube_volume_claims, NULL, NULL, volume_claims_trim,
				  on_volume_claim, on_synced },
	[CACHE_NETWORK_POLICIES] = { &kube_network_policies, NULL, NULL, network_policy_trim,
				     on_network_policy, on_synced },
	[CACHE_POLICIES] = { &kube_policies, NULL, NULL, policy_trim, on_policy, on_synced },
	[CACHE_CLUSTER_POLICIES] = { &kube_cluster_policies, NULL, NULL, policy_trim_cluster,
				     on_policy, on_synced },
	[CACHE_NAMESPACES] = { &kube_namespaces, NULL, NULL, trim_namespace, on_namespace,
			       on_synced },
	[CACHE_PODS] = { &kube_pods, NULL, NULL, pod_trim, on_pod, on_synced },
	[CACHE_SERVICES] = { &kube_services, NULL, NULL, trim_service, on_service, on_synced },
	[CACHE_SLICES] = { &kube_slices, NULL, NULL, services_trim_slice, triggers_on_slice,
			   on_synced },
	[CACHE_NODES] = { &kube_nodes, NULL, NULL, nodes_trim, on_node, on_synced },
	[CACHE_RUNTIME_CLASS] = { &kube_runtime_classes, NULL, NAMED(RUNTIME_CLASS),
				  runtime_class_trim, runtime_class_on_change, on_synced },
	[CACHE_LINK_CA] = { &kube_secrets, SYSTEM_NAMESPACE, NAMED(LINK_CA), authority_trim,
			    authority_on_change, on_synced },
	[CACHE_LINK_BUNDLE] = { &kube_config_maps, SYSTEM_NAMESPACE, NAMED(LINK_CA), authority_trim,
				authority_on_change, on_synced },
	[CACHE_EGRESS_CA] = { &kube_secrets, SYSTEM_NAMESPACE, NAMED(EGRESS_CA), authority_trim,
			      authority_on_change, on_synced },
	[CACHE_GATEWAY_IDENTITY] = { &kube_secrets, SYSTEM_NAMESPACE, NAMED(GATEWAY_IDENTITY),
				     authority_trim, authority_on_change, on_synced },
};

static const struct {
	const char *name;
	kube_reconcile_fn *fn;
} reconcilers[N_QUEUES] = {
	[QUEUE_SANDBOXES] = { "Sandbox", sandbox_reconcile },
	[QUEUE_TEMPLATES] = { "SandboxTemplate", template_reconcile },
	[QUEUE_NETWORK_POLICIES] = { "NetworkPolicy of", network_policy_reconcile },
	[QUEUE_POOLS] = { "SandboxWarmPool", pool_reconcile },
	[QUEUE_MEMBERS] = { "Pool member", pool_reconcile_member },
	[QUEUE_CLAIMS] = { "SandboxClaim", claim_reconcile },
	[QUEUE_PROFILES] = { "SandboxProfile", profile_reconcile },
	[QUEUE_SNAPSHOTS] = { "SandboxSnapshot", snapshot_reconcile },
	[QUEUE_POLICIES] = { "Policy", enforcement_reconcile },
	[QUEUE_PODS] = { "Pod", nodes_reconcile_pod },
	[QUEUE_NODES] = { "Node", nodes_reconcile },
	[QUEUE_RUNTIME_CLASS] = { "RuntimeClass", runtime_class_reconcile },
	[QUEUE_AUTHORITIES] = { "CA", authority_reconcile },
	[QUEUE_UNINSTALL] = { "Uninstall", uninstall_reconcile },
	[QUEUE_QUARANTINE] = { "Quarantine of", quarantine_reconcile },
};

static void on_applied(void *ctx, const char *namespace, const char *pod)
{
	binding_on_applied(ctx, namespace, pod);
	quarantine_on_applied(ctx, namespace, pod);
}

static const struct fleet_handler fleet_handler = { .applied = on_applied,
						    .reported = nodes_on_report,
						    .order_reported = snapshot_on_report,
						    .restored = snapshot_on_restored,
						    .noticed = nodes_on_notice,
						    .timed = tracing_on_stages,
						    .described = versions_on_report,
						    .moved = on_moved,
						    .is_minting = is_minting,
						    .usage = accounts_usage_of,
						    .metered = accounts_on_metered,
						    .view = describe_view };
static const struct vault_handler vault_handler = { .synced = on_synced,
						    .changed = triggers_on_credential,
						    .secret_changed = triggers_on_secret,
						    .check_visit = check_visit,
						    .classify = classify,
						    .is_elsewhere = is_elsewhere };

static void tolerate_absence(struct controller *controller)
{
	static const enum cache_id kinds[] = { CACHE_SANDBOXES, CACHE_TEMPLATES, CACHE_POOLS,
					       CACHE_CLAIMS };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		kube_cache_tolerate_absence(controller->caches[kinds[i]]);
}

static int add_parts(struct controller *controller, struct error *err)
{
	const struct settings *settings = controller->settings;
	int r;

	for (size_t i = 0; i < N_QUEUES; i++) {
		controller->queues[i] = kube_queue_new(controller->client, reconcilers[i].name,
						       reconcilers[i].fn, controller);
		if (!controller->queues[i])
			return error_oom(err);
	}
	/* Someone waits for a claim, so claims get more of the API server than a pool's refill. */
	kube_queue_limit(controller->queues[QUEUE_MEMBERS], 4);
	for (size_t i = 0; i < N_CACHES; i++) {
		controller->caches[i] =
			kube_cache_new(controller->client, &cache_specs[i], controller);
		if (!controller->caches[i])
			return error_oom(err);
	}
	/* Nearly every pod is found by its Sandbox's name. */
	kube_cache_omit_namesakes(controller->caches[CACHE_PODS]);
	if (settings->external_api)
		tolerate_absence(controller);
	controller->fleet = fleet_new(settings->intermediate_minutes, &fleet_handler, controller);
	controller->triggers = triggers_new(controller);
	controller->planner = planner_new(controller);
	controller->enforcement = enforcement_new();
	controller->templates_by_hash = index_new();
	controller->snapshots = index_new();
	controller->ledger = ledger_new();
	controller->claims = claims_new(controller);
	controller->accounts = accounts_new(controller);
	controller->reception = reception_new(controller);
	if (!controller->fleet || !controller->reception || !controller->accounts ||
	    !controller->triggers || !controller->planner || !controller->enforcement ||
	    !controller->templates_by_hash || !controller->snapshots || !controller->ledger ||
	    !controller->claims)
		return error_oom(err);
	if ((r = tracing_start(controller, err)) < 0 ||
	    (r = uninstall_new(controller, &controller->uninstall, err)) < 0 ||
	    (r = addresses_new(controller, &controller->addresses, err)) < 0 ||
	    (r = leader_new(controller, &controller->leader, err)) < 0 ||
	    (r = vault_new(controller->client, settings, &vault_handler, controller,
			   &controller->vault, err)) < 0)
		return r;
	controller->repair = repair_new(controller);
	if (!controller->repair)
		return error_oom(err);
	r = link_new(settings->link_port, controller->client, &reception_link_handler,
		     controller->reception, &controller->link, err);
	if (r < 0)
		return r;
	return health_new(settings->health_port, &controller->ready, &controller->health, err);
}

int controller_new(const struct settings *settings, struct controller **ret, struct error *err)
{
	auto_with(controller_free) struct controller *controller = calloc(1, sizeof(*controller));
	struct kube_config *config;
	int r = controller ? kube_config_load(settings->kubeconfig, &config, err) : error_oom(err);

	if (r < 0)
		return r;
	controller->settings = settings;
	r = kube_client_new(config, &controller->client, err);
	if (r == 0)
		r = add_parts(controller, err);
	if (r < 0)
		return r;
	*ret = take_ptr(&controller);
	return 0;
}

void controller_free(struct controller *controller)
{
	if (!controller)
		return;
	status_server_free(controller->health);
	repair_free(controller->repair);
	tracing_free(controller->tracing);
	leader_free(controller->leader);
	uninstall_free(controller->uninstall);
	link_free(controller->link);
	reception_free(controller->reception);
	fleet_free(controller->fleet);
	accounts_free(controller->accounts);
	claims_free(controller->claims);
	planner_free(controller->planner);
	enforcement_free(controller->enforcement);
	index_free(controller->templates_by_hash);
	index_free(controller->snapshots);
	ledger_free(controller->ledger);
	triggers_free(controller->triggers);
	addresses_free(controller->addresses);
	pools_free(controller);
	vault_free(controller->vault);
	for (size_t i = 0; i < N_QUEUES; i++)
		kube_queue_free(controller->queues[i]);
	for (size_t i = 0; i < N_CACHES; i++)
		kube_cache_free(controller->caches[i]);
	kube_client_free(controller->client);
	free(controller);
}
