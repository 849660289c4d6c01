/*
 * The rules that name their destinations outright come first, and if those are over a limit the pod
 * has no egress. Services, other sandboxes and Audit mode follow, each if there is room: how much
 * they take is not up to the policy's author, so they must not cost the pod its other rules.
 */
#include "controller/plan.h"

#include "controller/egress/ceiling.h"
#include "controller/egress/cluster_policy.h"
#include "controller/egress/conflicts.h"
#include "controller/egress/peers.h"
#include "controller/egress/policy.h"
#include "controller/egress/roster.h"
#include "controller/egress/rule.h"
#include "controller/egress/services.h"
#include "controller/pod.h"
#include "controller/vault/credential.h"
#include "lib/egress.h"
#include "lib/kube/object.h"
#include "lib/plan.h"
#include "lib/text.h"

/* Over a pod's policies. */
#define MAX_SERVICES 128

typedef int rule_fn(struct draft *draft, const json_t *policy, json_t *rule, struct error *err);
typedef int expand_fn(const struct draft *draft, json_t *rule, json_t *rules);

static void draft_done(struct draft *draft)
{
	json_decref(draft->policies);
	json_decref(draft->cluster_policies);
	json_decref(draft->allowing);
	json_decref(draft->baseline);
	json_decref(draft->rules);
	json_decref(draft->denies);
	json_decref(draft->findings);
}

#define auto_draft __attribute__((cleanup(draft_done)))

/* An exclusive policy silences what others allow. What they restrict still holds. */
static json_t *those_that_allow(json_t *candidates, const json_t *policies)
{
	bool exclusive = cluster_policy_with(policies, "exclusive");
	json_t *chosen = json_copy(candidates);

	for (size_t i = json_array_size(chosen); exclusive && i-- > 0;)
		if (!json_flag(json_array_get(chosen, i), "compiled", "exclusive"))
			json_array_remove(chosen, i);
	return chosen;
}

/* Takes the two arrays. */
static struct draft draft_of(const struct world *world, const json_t *pod, json_t *policies,
			     json_t *cluster_policies)
{
	return (struct draft){ .world = world,
			       .pod = pod,
			       .policies = policies,
			       .cluster_policies = cluster_policies,
			       .allowing = those_that_allow(policies, policies),
			       .baseline = those_that_allow(cluster_policies, policies),
			       .rules = json_array(),
			       .denies = json_array(),
			       .findings = json_object() };
}

static int each_rule(struct draft *draft, const json_t *policies, rule_fn *fn, struct error *err)
{
	json_t *policy, *rule;
	size_t i, j;

	json_array_foreach(policies, i, policy) {
		json_array_foreach(policy_rules(policy), j, rule) {
			int r = fn(draft, policy, rule, err);

			if (r < 0)
				return r;
		}
	}
	return 0;
}

static int clip_all(struct draft *draft, const json_t *cluster_policy, json_t **pieces,
		    struct error *err)
{
	const json_t *ceiling = json_at(cluster_policy, "compiled", "ceiling");
	auto_json json_t *before = *pieces;
	json_t *piece;
	size_t i;

	*pieces = json_array();
	json_array_foreach(before, i, piece) {
		size_t n = json_array_size(*pieces);
		int r = ceiling_clip(piece, ceiling, *pieces);

		if (r > 0 && !json_flag(piece, "audit"))
			r = findings_add(draft->findings, json_text(piece, "id"), TROUBLE_CEILING,
					 "spec.%s is %s the ceiling of %s. The rest applies",
					 rule_field(piece),
					 json_array_size(*pieces) > n ? "cut down to" : "outside",
					 policy_id(cluster_policy));
		if (r < 0)
			return error_oom(err);
		r = egress_check_counts(*pieces, err);
		if (r < 0)
			return r;
	}
	return 0;
}

/* Adds what the ceilings leave of a rule, or nothing if that does not fit. */
static int add_rule(struct draft *draft, const json_t *policy, json_t *rule, expand_fn *expand,
		    struct error *err)
{
	const json_t *above = policy_is_cluster_wide(policy) ? NULL : draft->cluster_policies;
	auto_json json_t *pieces = json_pack("[O]", rule);
	size_t n_rules = json_array_size(draft->rules), i;
	json_t *each;
	int r;

	if (!pieces)
		return error_oom(err);
	json_array_foreach(above, i, each)
		if (json_at(each, "compiled", "ceiling") &&
		    (r = clip_all(draft, each, &pieces, err)) < 0)
			return r;
	json_array_foreach(pieces, i, each)
		if ((expand ? expand(draft, each, draft->rules)
			    : json_array_append(draft->rules, each)) < 0)
			return error_oom(err);
	r = egress_check_counts(draft->rules, err);
	while (r < 0 && json_array_size(draft->rules) > n_rules)
		json_array_remove(draft->rules, n_rules);
	return r;
}

static int add_fixed(struct draft *draft, const json_t *policy, json_t *rule, struct error *err)
{
	bool fixed = json_at(rule, "hosts") || json_at(rule, "cidrs");

	return fixed ? add_rule(draft, policy, rule, NULL, err) : 0;
}

static int note_no_room(struct draft *draft, const json_t *rule, int r, const struct error *err)
{
	if (r != -E2BIG)
		return r;
	return findings_add(draft->findings, json_text(rule, "id"), TROUBLE_LIMIT,
			    "spec.%s is left out: it comes to %s", rule_field(rule), err->message);
}

static int add_service(struct draft *draft, const json_t *policy, json_t *rule, json_t *service,
		       struct error *err)
{
	auto_json json_t *narrow = NULL;
	int r = services_narrow(draft, rule, service, &narrow, err);

	if (r == 0)
		return note_no_room(draft, rule,
				    add_rule(draft, policy, narrow, services_expand, err), err);
	if (r == -ENOMEM)
		return r;
	return findings_add(draft->findings, policy_id(policy), TROUBLE_SERVICE,
			    "spec.%s: Service %s/%s %s", rule_field(rule),
			    json_text(service, "namespace"), json_text(service, "name"),
			    err->message);
}

static int add_live(struct draft *draft, const json_t *policy, json_t *rule, struct error *err)
{
	auto_json json_t *found = NULL;
	json_t *service;
	size_t i;
	int r;

	json_array_foreach(json_at(rule, "services"), i, service)
		if ((r = add_service(draft, policy, rule, service, err)) < 0)
			return r;
	if (!json_at(rule, "sandboxes"))
		return 0;
	r = peers_find(draft, rule, &found, err);
	if (r == 0)
		r = add_rule(draft, policy, found, peers_expand, err);
	return note_no_room(draft, rule, r, err);
}

static int add_audit_rules(struct draft *draft, const json_t *policy, struct error *err)
{
	auto_json json_t *rules = rule_audit_pair(policy_id(policy));
	int r = rules ? 0 : error_oom(err);
	json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (r == 0)
			r = note_no_room(draft, rule, add_rule(draft, policy, rule, NULL, err),
					 err);
	return r;
}

static int add_audit_mode(struct draft *draft, struct error *err)
{
	const json_t *veto = cluster_policy_with(draft->cluster_policies, "forbidsAudit"), *policy;
	size_t i;

	json_array_foreach(draft->allowing, i, policy) {
		if (!json_flag(policy, "compiled", "audit"))
			continue;
		if (!veto)
			return add_audit_rules(draft, policy, err);
		if (findings_add(draft->findings, policy_id(policy), TROUBLE_AUDIT,
				 "spec.mode: %s forbids Audit, so the rules are enforced",
				 policy_id(veto)) < 0)
			return error_oom(err);
	}
	return 0;
}

/* Counted before anything is spent on them: a tenant can write any number. */
static int check_written(const struct draft *draft, struct error *err)
{
	auto_json json_t *written = json_array();
	const json_t *policy, *rule;
	size_t n_services = 0, i;

	json_array_foreach(draft->allowing, i, policy)
		if (json_array_extend(written, policy_rules(policy)) < 0)
			return error_oom(err);
	json_array_foreach(written, i, rule)
		n_services += json_array_size(json_at(rule, "services"));
	if (n_services > MAX_SERVICES)
		return error_msg(err, E2BIG, "%zu Services, and the limit is %d", n_services,
				 MAX_SERVICES);
	return egress_check_counts(written, err);
}

static int add_denies(struct draft *draft, const json_t *policies, struct error *err)
{
	const json_t *policy;
	size_t i;

	json_array_foreach(policies, i, policy) {
		json_t *denies = json_at(policy, "compiled", "deny");

		if (denies && json_array_extend(draft->denies, denies) < 0)
			return error_oom(err);
	}
	return egress_check_counts(draft->denies, err);
}

static int add_cluster_rules(struct draft *draft, struct error *err)
{
	return add_denies(draft, draft->cluster_policies, err)
		       ?: each_rule(draft, draft->baseline, add_fixed, err);
}

/* Its author takes an exclusive policy for all that the pod has, so is told if it is not. */
static int find_rivals(struct draft *draft, struct error *err)
{
	const json_t *policy, *rivals[2] = { 0 };
	size_t i;

	json_array_foreach(draft->allowing, i, policy)
		if (json_array_size(policy_rules(policy)) || json_flag(policy, "compiled", "audit"))
			rivals[rivals[0] != NULL] = policy;
	json_array_foreach(draft->allowing, i, policy) {
		const json_t *rival = rivals[rivals[0] == policy];

		if (rival && json_flag(policy, "compiled", "exclusive") &&
		    findings_add(draft->findings, policy_id(policy), TROUBLE_RIVAL,
				 "spec.exclusive: so is %s, and pod %s has the rules of both",
				 policy_id(rival), kube_name(draft->pod)) < 0)
			return error_oom(err);
	}
	return 0;
}

static int add_namespace_rules(struct draft *draft, struct error *err)
{
	int r;

	if ((r = check_written(draft, err)) < 0 ||
	    (r = add_denies(draft, draft->policies, err)) < 0 ||
	    (r = each_rule(draft, draft->allowing, add_fixed, err)) < 0 ||
	    (r = each_rule(draft, draft->baseline, add_live, err)) < 0 ||
	    (r = each_rule(draft, draft->allowing, add_live, err)) < 0 ||
	    (r = add_audit_mode(draft, err)) < 0 || (r = find_rivals(draft, err)) < 0)
		return r;
	return conflicts_find(draft->rules, draft->findings);
}

/* With no pod, it checks what holds for every pod. */
static int check_credential(struct draft *draft, const json_t *rule, const json_t *pod)
{
	const struct world *world = draft->world;
	struct error err;
	int r = world->check(world->ctx, rule, kube_namespace(draft->pod), pod, &err);

	if (r == 0 || r == -ENOMEM)
		return r;
	if (findings_await(draft->findings, "%s.credential: %s", json_text(rule, "id"),
			   err.message) < 0)
		return -ENOMEM;
	return findings_add(draft->findings, json_text(rule, "id"),
			    r == -EINPROGRESS ? TROUBLE_PENDING : TROUBLE_CREDENTIAL,
			    "spec.%s.credential: %s", rule_field(rule), err.message);
}

static int resolve_credentials(struct draft *draft)
{
	const struct world *world = draft->world;
	json_t *rule;
	size_t i;

	json_array_foreach(draft->rules, i, rule) {
		auto_json json_t *copy = NULL;

		if (!json_at(rule, "credential"))
			continue;
		copy = json_copy(rule);
		if (json_object_set_new(copy, "credential",
					world->resolve(world->ctx, rule, draft->pod)) < 0 ||
		    (json_at(copy, "credential", "unavailable") &&
		     check_credential(draft, rule, draft->pod) < 0) ||
		    json_array_set(draft->rules, i, copy) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* The lowest that any of the policies sets, or 0. */
static json_int_t lowest_limit(const json_t *policies, const char *key)
{
	const json_t *policy;
	json_int_t lowest = 0;
	size_t i;

	json_array_foreach(policies, i, policy) {
		json_int_t value = json_int(policy, "compiled", "limits", key);

		if (value && (!lowest || value < lowest))
			lowest = value;
	}
	return lowest;
}

static int add_limit(struct draft *draft, const char *key, uint64_t usual, json_t *limits)
{
	json_int_t most = lowest_limit(draft->cluster_policies, key) ?: (json_int_t)usual;
	json_int_t value = lowest_limit(draft->policies, key);
	const json_t *policy;
	size_t i;

	json_array_foreach(draft->policies, i, policy)
		if (json_int(policy, "compiled", "limits", key) > most &&
		    findings_add(
			    draft->findings, policy_id(policy), TROUBLE_CEILING,
			    "spec.limits.%s is cut down to the cluster's %lld. The rest applies",
			    key, most) < 0)
			return -ENOMEM;
	if (!value || value > most)
		value = most;
	if (value == (json_int_t)usual)
		return 0;
	return json_object_set_new(limits, key, json_integer(value)) < 0 ? -ENOMEM : 0;
}

static json_t *egress_of(struct draft *draft)
{
	const struct egress_limits usual = EGRESS_DEFAULT_LIMITS;
	auto_json json_t *limits = json_object();

	if (add_limit(draft, "connections", usual.connections, limits) < 0 ||
	    add_limit(draft, "requestsPerSecond", usual.requests_per_second, limits) < 0 ||
	    add_limit(draft, "bytesPerSecond", usual.bytes_per_second, limits) < 0)
		return NULL;
	return json_pack("{sO sO* sO* sO*}", "rules", draft->rules, "deny",
			 json_array_size(draft->denies) ? draft->denies : NULL, "inspectAll",
			 draft->inspect_all ? json_true() : NULL, "limits",
			 json_object_size(limits) ? limits : NULL);
}

/* Leaves the pod no rules, and tells the authors of these policies why. */
static int close_egress(struct draft *draft, const json_t *policies, enum trouble trouble,
			const char *subject, const char *predicate)
{
	const char *name = kube_name(draft->pod);
	const json_t *policy;
	size_t i;

	json_array_clear(draft->rules);
	json_array_clear(draft->denies);
	json_array_foreach(policies, i, policy)
		if (findings_add(draft->findings, policy_id(policy), trouble,
				 "%s%s has no egress: %s %s", *name ? "Pod " : "A selected pod",
				 name, subject, predicate) < 0)
			return -ENOMEM;
	return 0;
}

static int take_part(struct draft *draft, const json_t *policies)
{
	const json_t *policy;
	size_t i;

	json_array_foreach(policies, i, policy) {
		if (findings_touch(draft->findings, policy_id(policy)) < 0)
			return -ENOMEM;
		draft->inspect_all |= json_flag(policy, "compiled", "inspectAll");
	}
	return policies ? 0 : -ENOMEM;
}

static int add_rules(struct draft *draft)
{
	const json_t *blocker = cluster_policy_with(draft->cluster_policies, "blocks");
	struct error err;
	int r;

	if (!draft->allowing || !draft->baseline || !draft->rules || !draft->denies ||
	    !draft->findings || take_part(draft, draft->cluster_policies) < 0 ||
	    take_part(draft, draft->policies) < 0)
		return -ENOMEM;
	if (blocker)
		return close_egress(draft, draft->policies, TROUBLE_BLOCKED, policy_id(blocker),
				    "is invalid");
	r = add_cluster_rules(draft, &err);
	if (r == -E2BIG)
		return close_egress(draft, draft->cluster_policies, TROUBLE_LIMIT,
				    "its cluster policies together have", err.message)
			       ?: close_egress(draft, draft->policies, TROUBLE_LIMIT,
					       "its cluster policies together have", err.message);
	if (r == 0)
		r = add_namespace_rules(draft, &err);
	if (r == -E2BIG)
		return close_egress(draft, draft->policies, TROUBLE_LIMIT,
				    "its policies together have", err.message);
	return r;
}

static int use_room(UNUSED const char *piece, size_t len, void *ctx)
{
	size_t *room = ctx;

	if (len > *room)
		return -1;
	*room -= len;
	return 0;
}

static bool is_small_enough(const struct draft *draft)
{
	size_t room = PLAN_MAX_EGRESS_BYTES;

	return json_dump_callback(draft->rules, use_room, &room, JSON_COMPACT) == 0 &&
	       json_dump_callback(draft->denies, use_room, &room, JSON_COMPACT) == 0;
}

static int add_egress(struct draft *draft, json_t *plan)
{
	if (add_rules(draft) < 0 || resolve_credentials(draft) < 0)
		return -ENOMEM;
	if (!is_small_enough(draft) &&
	    close_egress(draft, draft->policies, TROUBLE_LIMIT, "its policies together have",
			 "more than 1 MiB of rules and credentials") < 0)
		return -ENOMEM;
	return json_object_set_new(plan, "egress", egress_of(draft)) < 0 ? -ENOMEM : 0;
}

/* A program gets its dummy key also while the real one cannot be sent. */
static int add_placeholders(const struct draft *draft, json_t *env)
{
	const json_t *policy, *rule;
	size_t n = 0, i, j;

	json_array_foreach(draft->allowing, i, policy)
		json_array_foreach(policy_rules(policy), j, rule)
			/* The bound keeps a plan that is over the limit small enough to send. */
			if (json_at(rule, "credential") && n++ < EGRESS_MAX_RULES &&
			    credential_add_placeholders(json_at(rule, "credential"),
							kube_namespace(draft->pod), env) < 0)
				return -ENOMEM;
	return 0;
}

static json_t *policies_for(const json_t *policies, const json_t *pod, const json_t *claim)
{
	json_t *chosen = kube_choose(policies, policy_selects_labels, pod);

	for (size_t i = json_array_size(chosen); i-- > 0;)
		if (!policy_selects(json_array_get(chosen, i), pod, claim))
			json_array_remove(chosen, i);
	return chosen;
}

int plan_compile(const struct world *world, const json_t *pod, json_t **ret_plan,
		 json_t **ret_findings)
{
	const json_t *claim = world->policies ? world->claim_of(world->ctx, pod) : NULL;
	auto_json json_t *near = roster_policies_near(world->roster, world->policies, pod, claim);
	auto_draft struct draft draft =
		draft_of(world, pod, policies_for(near, pod, claim),
			 cluster_policies_for(world->cluster_policies, world->namespace, pod));
	auto_json json_t *plan =
		json_pack("{si ss ss ss ss* s{}}", "version", PLAN_VERSION, "uid", kube_uid(pod),
			  "namespace", kube_namespace(pod), "name", kube_name(pod), "sandbox",
			  owning_sandbox(pod) ? kube_controller(pod).uid : NULL, "env");

	if (!near || json_object_update(plan, json_at(pod, "spec", "shape")) < 0 ||
	    add_placeholders(&draft, json_at(plan, "env")) < 0)
		return -ENOMEM;
	/* Without the namespace's labels, there is no telling which denies and ceilings hold. */
	if (!world->namespace) {
		json_array_clear(draft.policies);
		json_array_clear(draft.cluster_policies);
		json_array_clear(draft.allowing);
		json_array_clear(draft.baseline);
		if (findings_await(draft.findings, "its namespace is not known yet") < 0)
			return -ENOMEM;
	}
	if (add_egress(&draft, plan) < 0 || peers_admit(&draft, near, plan) < 0)
		return -ENOMEM;
	*ret_plan = take_ptr(&plan);
	*ret_findings = take_ptr(&draft.findings);
	return 0;
}

json_t *plan_preview(const struct world *world, json_t *policy)
{
	bool cluster_wide = policy_is_cluster_wide(policy);
	auto_json json_t *pod =
		json_pack("{s{ss sO*}}", "metadata", "namespace", kube_namespace(policy), "labels",
			  json_at(policy, "compiled", "spec", "podSelector", "matchLabels"));
	auto_draft struct draft draft =
		cluster_wide ? draft_of(world, pod, json_array(), json_pack("[O]", policy))
			     : draft_of(world, pod, json_pack("[O]", policy),
					cluster_policies_for(world->cluster_policies,
							     world->namespace, pod));
	auto_json json_t *egress = pod && add_rules(&draft) == 0 ? egress_of(&draft) : NULL;
	const json_t *rule;
	size_t i;

	if (!egress)
		return NULL;
	json_array_foreach(draft.rules, i, rule)
		if (json_at(rule, "credential") && check_credential(&draft, rule, NULL) < 0)
			return NULL;
	return take_ptr(&draft.findings);
}
