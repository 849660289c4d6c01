#include "controller/egress/enforcement.h"

#include "controller/egress/binding.h"
#include "controller/egress/findings.h"
#include "controller/egress/policy.h"
#include "controller/egress/roster.h"
#include "controller/index.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/triggers.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/shortage.h"
#include "lib/text.h"

/* Long enough for a healthy node to answer, so that the condition does not flicker. */
#define SETTLE_MS 100
/* For a verdict that stands, while pods come and go. */
#define LATER_MS 1000
/* A survey of more pods waits longer, so that its share of the time stays the same. */
#define PODS_PER_MS 4
#define CONDITION "Enforced"
/* No policy has this name. */
#define INHERITED "*"

struct enforcement {
	/*
	 * Pods, under the name of each EgressPolicy that has a part in a plan which their node has
	 * or may have, and under INHERITED while there is no telling.
	 */
	struct index *parts;
	json_int_t n_pods; /* that count, in the whole cluster */
};

/* The pods that a policy selects, and its worst trouble, with the first pod by name that has it. */
struct survey {
	json_int_t n_pods, n_planned;
	enum trouble trouble;
	const json_t *pod;
	const char *message;  /* if the plan's findings have one */
	const json_t *marked; /* a pod whose plan and findings are about to change */
	bool inherited;	      /* it waits for a pod that the policy may have no part in */
};

static void note(struct survey *survey, enum trouble trouble, const json_t *pod,
		 const char *message)
{
	if (trouble > survey->trouble ||
	    (trouble == survey->trouble && strcmp(kube_name(pod), kube_name(survey->pod)) >= 0))
		return;
	survey->trouble = trouble;
	survey->pod = pod;
	survey->message = message;
}

bool enforcement_counts(const json_t *pod)
{
	return (pod_has_our_class(pod) || owning_sandbox(pod)) && !pod_has_finished(pod);
}

/* Whether nodes may hold an earlier version, for all that the status says. */
static bool was_edited(const json_t *policy)
{
	json_int_t generation = json_int(policy, "metadata", "generation");

	return generation > 1 &&
	       (!kube_condition_is_true(policy, CONDITION) ||
		json_int(kube_condition(policy, CONDITION), "observedGeneration") != generation);
}

static void survey_pod(const struct controller *controller, const json_t *policy, const json_t *pod,
		       bool selected, struct survey *survey)
{
	const json_t *finding = fleet_finding(controller->fleet, kube_uid(pod), policy_id(policy));

	survey->n_pods += selected;
	survey->n_planned += selected && pod_needs_plan(pod);
	if (selected && !pod_has_our_class(pod))
		note(survey, TROUBLE_OTHER_CLASS, pod, NULL);
	if (!pod_needs_plan(pod))
		return;
	if (finding)
		note(survey, finding_trouble(finding), pod, json_text(finding, "message"));
	/* A narrower selector is a revocation, which the node must acknowledge too. */
	if (fleet_awaits(controller->fleet, kube_uid(pod), policy_id(policy)) ||
	    (selected && !finding))
		note(survey, TROUBLE_PENDING, pod, NULL);
	if (fleet_is_inherited(controller->fleet, kube_uid(pod)) && was_edited(policy)) {
		note(survey, TROUBLE_PENDING, pod, NULL);
		survey->inherited = true;
	}
	if ((selected || finding || policy_targets(policy, pod)) &&
	    planner_is_marked(controller->planner, pod))
		survey->marked = pod;
}

static void survey_these(const struct controller *controller, const json_t *policy,
			 const char *namespace, json_t *pods, struct survey *survey)
{
	bool in_scope = policy_selects_namespace(
		policy, kube_cache_get(controller->caches[CACHE_NAMESPACES], "", namespace));
	const json_t *pod;
	const char *name;

	json_object_foreach(pods, name, pod)
		if (enforcement_counts(pod))
			survey_pod(controller, policy, pod,
				   in_scope && binding_selects(controller, policy, pod), survey);
}

/* The pods that an EgressPolicy concerns or has concerned, by name, and perhaps more. */
static json_t *pods_near(const struct controller *controller, const json_t *policy)
{
	const struct roster *roster = triggers_roster(controller->triggers);
	const struct index *parts = controller->enforcement->parts;
	const char *namespace = kube_namespace(policy);
	json_t *all = kube_cache_in(controller->caches[CACHE_PODS], namespace);
	auto_json json_t *near = roster_pods_near(roster, all, policy);

	if (near == all)
		return take_ptr(&near);
	if (json_object_update_new(near, roster_targets_near(roster, all, policy)) < 0 ||
	    index_collect(parts, namespace, kube_name(policy), all, near) < 0 ||
	    (was_edited(policy) && index_collect(parts, namespace, INHERITED, all, near) < 0))
		return NULL;
	return take_ptr(&near);
}

static int survey_pods(const struct controller *controller, const json_t *policy,
		       struct survey *survey)
{
	auto_json json_t *near = NULL;
	const char *namespace;
	json_t *pods;

	*survey = (struct survey){ .trouble = TROUBLE_NONE };
	if (policy_is_cluster_wide(policy)) {
		json_object_foreach(kube_cache_all(controller->caches[CACHE_PODS]), namespace, pods)
			survey_these(controller, policy, namespace, pods, survey);
		return 0;
	}
	near = pods_near(controller, policy);
	survey_these(controller, policy, kube_namespace(policy), near, survey);
	return near ? 0 : -ENOMEM;
}

static json_t *describe_invalid(const json_t *policy)
{
	const char *invalid = json_text(policy, "invalid");

	if (json_at(policy, "accepted"))
		return json_sprintf("%s. The rules of generation %lld stay in force", invalid,
				    json_int(policy, "accepted", "generation"));
	return json_sprintf("%s. %s", invalid,
			    json_flag(policy, "compiled", "blocks")
				    ? "Until that is put right, the selected pods have no egress"
				    : "The policy allows nothing");
}

static json_t *describe(const json_t *policy, const struct survey *survey)
{
	const char *namespace = policy_is_cluster_wide(policy) ? kube_namespace(survey->pod) : "";
	const char *slash = *namespace ? "/" : "", *pod = kube_name(survey->pod);

	if (survey->trouble == TROUBLE_INVALID)
		return describe_invalid(policy);
	if (survey->message)
		return json_string(survey->message);
	if (survey->trouble == TROUBLE_OTHER_CLASS)
		return json_sprintf("Pod %s%s%s is not confined: its spec.runtimeClassName is "
				    "not " RUNTIME_CLASS,
				    namespace, slash, pod);
	if (survey->trouble == TROUBLE_PENDING)
		return json_sprintf("Node %s has not yet applied the rules of pod %s%s%s",
				    pod_node(survey->pod), namespace, slash, pod);
	return json_sprintf(
		"%s%s",
		survey->n_pods ? "Every node with a selected pod holds the current rules"
			       : "The policy is valid, and selects no pod",
		json_flag(policy, "compiled", "audit")
			? ". In Audit mode, what no rule allows is let through and recorded"
			: "");
}

static enum cache_id cache_for(const char *namespace)
{
	return *namespace ? CACHE_POLICIES : CACHE_CLUSTER_POLICIES;
}

static json_t *status_of(const json_t *policy, const struct survey *survey)
{
	auto_json json_t *message = describe(policy, survey);
	struct kube_condition condition = { CONDITION,
					    survey->trouble == TROUBLE_NONE ? "True" : "False",
					    trouble_reason(survey->trouble),
					    json_string_value(message),
					    json_int(policy, "metadata", "generation") };

	if (!message)
		return NULL;
	return json_pack("{s[o] sI sI sO*}", "conditions",
			 kube_condition_new(policy, &condition, clock_wall_ms()),
			 "observedGeneration", condition.generation, "selectedPods", survey->n_pods,
			 "accepted", json_at(policy, "accepted"));
}

static bool has_reason(const json_t *policy, enum trouble trouble)
{
	return text_equal(json_text(kube_condition(policy, CONDITION), "reason"),
			  trouble_reason(trouble));
}

static bool is_judged(const json_t *policy)
{
	return json_int(policy, "status", "observedGeneration") ==
	       json_int(policy, "metadata", "generation");
}

static void review_after(struct controller *controller, const json_t *policy, uint64_t delay_ms)
{
	json_int_t n_pods = policy_is_cluster_wide(policy)
				    ? controller->enforcement->n_pods
				    : json_int(policy, "status", "selectedPods");

	kube_queue_add_after(
		controller->queues[QUEUE_POLICIES], kube_namespace(policy), kube_name(policy),
		is_judged(policy) ? delay_ms + (n_pods > 0 ? n_pods / PODS_PER_MS : 0) : SETTLE_MS);
}

void enforcement_review(struct controller *controller, const json_t *policy)
{
	review_after(controller, policy, SETTLE_MS);
}

void enforcement_review_later(struct controller *controller, const json_t *policy)
{
	review_after(controller, policy,
		     has_reason(policy, TROUBLE_PENDING) ? SETTLE_MS : LATER_MS);
}

int enforcement_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct kube_cache *policies = controller->caches[cache_for(work->namespace)];
	json_t *policy = kube_cache_get(policies, work->namespace, work->name);
	auto_json json_t *preview = NULL;
	struct survey survey;

	if (!policy || kube_is_deleting(policy) || work->failure)
		return 0;
	/* While pods come and go, a survey after each write would find something new to write. */
	if (work->wrote) {
		enforcement_review_later(controller, policy);
		return 0;
	}
	if (survey_pods(controller, policy, &survey) < 0)
		return -ENOMEM;
	if (survey.inherited)
		review_after(controller, policy, LATER_MS);
	if (json_at(policy, "invalid")) {
		note(&survey, TROUBLE_INVALID, NULL, NULL);
	} else if (survey.marked) {
		/* A verdict on an earlier generation must not stand, however busy the planner is.
		 */
		enforcement_review(controller, policy);
		if (is_judged(policy))
			return 0;
		survey = (struct survey){ .n_pods = survey.n_pods,
					  .trouble = TROUBLE_PENDING,
					  .pod = survey.marked };
	} else if (survey.trouble == TROUBLE_PENDING && is_judged(policy) &&
		   fleet_is_expected(controller->fleet, kube_uid(survey.pod))) {
		/* The last leader's verdict stands while the nodes find the new one. */
		review_after(controller, policy, LATER_MS);
		return 0;
	} else if (survey.n_planned == 0) {
		struct world world = planner_world(controller->planner, work->namespace);

		preview = plan_preview(&world, policy);
		if (!preview)
			return -ENOMEM;
		note(&survey, finding_trouble(json_at(preview, policy_id(policy))), NULL,
		     json_text(preview, policy_id(policy), "message"));
	}
	return kube_work_set_status(work, policies, policy, status_of(policy, &survey));
}

void enforcement_on_policy(struct controller *controller, const json_t *old, const json_t *new)
{
	if (!new)
		return;
	enforcement_review_later(controller, new);
	if (old && kube_condition(new, CONDITION) && kube_condition_changed(old, new, CONDITION) &&
	    !has_reason(new, TROUBLE_NONE) && !has_reason(new, TROUBLE_PENDING))
		controller_warn_of(controller, cache_for(kube_namespace(new)), new, CONDITION);
}

static void review_all_in(struct controller *controller, const char *namespace)
{
	json_t *policies = kube_cache_in(controller->caches[cache_for(namespace)], namespace);
	const json_t *policy;
	const char *name;

	json_object_foreach(policies, name, policy)
		if (*namespace)
			enforcement_review(controller, policy);
		else
			enforcement_review_later(controller, policy);
}

void enforcement_on_namespace(struct controller *controller, const char *namespace)
{
	review_all_in(controller, namespace);
	review_all_in(controller, "");
}

void enforcement_on_cluster(struct controller *controller)
{
	json_t *all = kube_cache_all(controller->caches[CACHE_POLICIES]), *policies;
	const char *namespace;

	json_object_foreach(all, namespace, policies)
		review_all_in(controller, namespace);
}

void enforcement_on_pod(struct controller *controller, const json_t *old, const json_t *new)
{
	controller->enforcement->n_pods += enforcement_counts(new) - enforcement_counts(old);
	if (enforcement_counts(old) || enforcement_counts(new))
		review_all_in(controller, "");
}

static void review_parts(struct controller *controller, const json_t *pod)
{
	const char *name;

	for (size_t i = 0; (name = index_key(controller->enforcement->parts, pod, i)); i++) {
		const json_t *policy = kube_cache_get(controller->caches[CACHE_POLICIES],
						      kube_namespace(pod), name);

		if (policy)
			enforcement_review_later(controller, policy);
	}
}

static void add_parts(struct strv *names, json_t *findings)
{
	const json_t *finding;
	const char *id;

	json_object_foreach(findings, id, finding)
		if (text_after(id, POLICY_KIND "/"))
			strv_add(names, "%s", text_after(id, POLICY_KIND "/"));
}

void enforcement_on_plan(struct controller *controller, const json_t *pod)
{
	auto_strv struct strv names = { 0 };

	add_parts(&names, fleet_findings(controller->fleet, kube_uid(pod)));
	add_parts(&names, fleet_outdated_findings(controller->fleet, kube_uid(pod)));
	if (fleet_is_inherited(controller->fleet, kube_uid(pod)))
		strv_add(&names, INHERITED);
	review_parts(controller, pod);
	shortage_unless(index_put(controller->enforcement->parts, pod, &names) == 0);
	review_parts(controller, pod);
	review_all_in(controller, "");
}

struct enforcement *enforcement_new(void)
{
	auto_free struct enforcement *enforcement = calloc(1, sizeof(*enforcement));

	if (!enforcement)
		return NULL;
	enforcement->parts = index_new();
	return enforcement->parts ? take_ptr(&enforcement) : NULL;
}

void enforcement_free(struct enforcement *enforcement)
{
	if (!enforcement)
		return;
	index_free(enforcement->parts);
	free(enforcement);
}
