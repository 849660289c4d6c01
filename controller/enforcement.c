#include "controller/enforcement.h"

#include "controller/credential.h"
#include "controller/names.h"
#include "controller/pod.h"
#include "controller/policy.h"
#include "lib/clock.h"
#include "lib/text.h"

/* Long enough for a healthy node to answer, so that the condition does not flicker. */
#define SETTLE_MS 100
#define CONDITION "Enforced"

/* The pods that a policy selects, and the first by name with each kind of trouble. */
struct survey {
	json_int_t n_pods;
	const json_t *over_limit, *other_class, *pending;
};

static void note(const json_t **first, const json_t *pod)
{
	if (!*first || strcmp(kube_name(pod), kube_name(*first)) < 0)
		*first = pod;
}

static bool counts(const json_t *pod)
{
	return (pod_has_our_class(pod) || owning_sandbox(pod)) && !pod_has_finished(pod);
}

static struct survey survey_pods(const struct controller *controller, const json_t *policy)
{
	json_t *pods = kube_cache_in(controller->caches[CACHE_PODS], kube_namespace(policy));
	struct survey survey = { 0 };
	const json_t *pod;
	char first_rule[KUBE_PATH_SIZE];
	const char *name;

	text_print(first_rule, sizeof(first_rule), POLICY_RULE_ID, kube_name(policy), (size_t)0);
	json_object_foreach(pods, name, pod) {
		if (!counts(pod))
			continue;
		/* A narrower selector is a revocation, which the node must acknowledge. */
		if (!policy_selects(policy, pod)) {
			if (fleet_has_outdated_rule(controller->fleet, kube_uid(pod), first_rule))
				note(&survey.pending, pod);
			continue;
		}
		survey.n_pods++;
		if (!pod_has_our_class(pod))
			note(&survey.other_class, pod);
		else if (fleet_excess(controller->fleet, kube_uid(pod)))
			note(&survey.over_limit, pod);
		else if (pod_node(pod) && !fleet_is_applied(controller->fleet, kube_uid(pod)))
			note(&survey.pending, pod);
	}
	return survey;
}

static int check_credentials(const struct controller *controller, const json_t *policy,
			     struct error *err)
{
	const json_t *secrets =
		kube_cache_in(controller->caches[CACHE_CREDENTIALS], kube_namespace(policy));
	const json_t *rules = json_at(policy, "rules"), *rule;
	size_t i;

	json_array_foreach(rules, i, rule) {
		auto_json json_t *bearer = NULL;

		if (json_at(rule, "credential") &&
		    credential_resolve(rule, secrets, &bearer, err) < 0)
			return error_wrap(err, err->code, "spec.allow[%zu].credential", i);
	}
	return 0;
}

/* Returns the condition's reason, and leaves its message in `why`. */
static const char *judge(const struct controller *controller, const json_t *policy,
			 const struct survey *survey, struct error *why)
{
	const char *invalid = json_text(policy, "invalid");

	if (invalid) {
		if (json_at(policy, "accepted"))
			error_msg(why, EINVAL, "%s. The rules of generation %lld stay in force",
				  invalid, json_int(policy, "accepted", "generation"));
		else
			error_msg(why, EINVAL, "%s. The policy allows nothing", invalid);
		return "Invalid";
	}
	if (survey->over_limit) {
		error_msg(why, E2BIG, "Pod %s has no egress: its policies together have %s",
			  kube_name(survey->over_limit),
			  fleet_excess(controller->fleet, kube_uid(survey->over_limit)));
		return "LimitExceeded";
	}
	if (survey->other_class) {
		error_msg(why, ENOTSUP,
			  "Pod %s is not confined: its spec.runtimeClassName is not " RUNTIME_CLASS,
			  kube_name(survey->other_class));
		return "OtherRuntimeClass";
	}
	if (check_credentials(controller, policy, why) < 0)
		return "CredentialUnavailable";
	if (survey->pending) {
		error_msg(why, EAGAIN, "Node %s has not yet applied the rules of pod %s",
			  pod_node(survey->pending), kube_name(survey->pending));
		return "Pending";
	}
	error_msg(why, EALREADY, "%s",
		  survey->n_pods ? "Every node with a selected pod holds the current rules"
				 : "The policy is valid, and selects no pod");
	return CONDITION;
}

int enforcement_reconcile(void *ctx, struct kube_work *work)
{
	const struct controller *controller = ctx;
	struct kube_cache *policies = controller->caches[CACHE_POLICIES];
	const json_t *policy = kube_cache_get(policies, work->namespace, work->name);
	struct kube_condition condition;
	struct survey survey;
	struct error why;
	const char *reason;

	if (!policy || kube_is_deleting(policy) || work->failure)
		return 0;
	survey = survey_pods(controller, policy);
	reason = judge(controller, policy, &survey, &why);
	condition =
		(struct kube_condition){ CONDITION,
					 text_equal(reason, CONDITION) ? "True" : "False", reason,
					 why.message, json_int(policy, "metadata", "generation") };
	return kube_work_set_status(
		work, policies, policy,
		json_pack("{s[o] sI sI sO*}", "conditions",
			  kube_condition_new(policy, &condition, clock_wall_ms()),
			  "observedGeneration", condition.generation, "selectedPods", survey.n_pods,
			  "accepted", json_at(policy, "accepted")));
}

static void review(struct controller *controller, const json_t *policy)
{
	kube_queue_add_after(controller->queues[QUEUE_POLICIES], kube_namespace(policy),
			     kube_name(policy), SETTLE_MS);
}

void enforcement_on_policy(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *reason = json_text(kube_condition(new, CONDITION), "reason");

	if (!new)
		return;
	review(controller, new);
	if (old && reason && kube_condition_changed(old, new, CONDITION) &&
	    !text_equal(reason, CONDITION) && !text_equal(reason, "Pending"))
		controller_warn_of(controller, CACHE_POLICIES, new, CONDITION);
}

void enforcement_on_namespace(struct controller *controller, const char *namespace)
{
	json_t *policies = kube_cache_in(controller->caches[CACHE_POLICIES], namespace), *policy;
	const char *name;

	json_object_foreach(policies, name, policy)
		review(controller, policy);
}

/* It may be waiting for a pod that it no longer selects. */
static bool is_pending(const json_t *policy)
{
	return text_equal(json_text(kube_condition(policy, CONDITION), "reason"), "Pending");
}

void enforcement_on_pod(struct controller *controller, const json_t *old, const json_t *new)
{
	json_t *policies =
		kube_cache_in(controller->caches[CACHE_POLICIES], kube_namespace(new ?: old));
	const json_t *policy;
	const char *name;

	json_object_foreach(policies, name, policy)
		if (((counts(old) || counts(new)) && is_pending(policy)) ||
		    (counts(old) && policy_selects(policy, old)) ||
		    (counts(new) && policy_selects(policy, new)))
			review(controller, policy);
}

void enforcement_on_applied(void *ctx, const char *namespace, const char *pod)
{
	struct controller *controller = ctx;

	enforcement_on_pod(controller, NULL,
			   kube_cache_get(controller->caches[CACHE_PODS], namespace, pod));
}
