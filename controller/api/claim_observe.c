/* Which change wakes which claim, and the Events that tell of a claim's changes. */
#include "controller/api/claim.h"
#include "controller/api/claim_attempt.h"
#include "controller/api/claim_stock.h"
#include "controller/api/claim_waits.h"
#include "controller/api/lineage.h"
#include "controller/api/sandbox_status.h"
#include "controller/pod.h"
#include "lib/names.h"
#include "lib/text.h"

static void record_events(const struct controller *controller, const json_t *old, const json_t *new)
{
	const char *name = claim_sandbox_name(new);
	bool cold = !text_equal(name, kube_annotation(new, ANNOTATION_SANDBOX_NAME));
	char message[320];

	if (name && !text_equal(name, claim_sandbox_name(old)) &&
	    text_print(message, sizeof(message), "%s Sandbox \"%s\"",
		       cold ? "Created" : "Adopted warm pool", name) >= 0)
		controller_inform(controller, CACHE_CLAIMS, new,
				  cold ? "SandboxProvisioned" : "SandboxAdopted", message);
	if (text_equal(ready_reason(old), ready_reason(new)))
		return;
	if (claim_has_expired(new))
		controller_inform(controller, CACHE_CLAIMS, new, ready_reason(new),
				  "Claim expired");
	else if (claim_is_in_trouble(new))
		controller_warn_of(controller, CACHE_CLAIMS, new, "Ready");
}

static void on_claim(struct controller *controller, const json_t *old, const json_t *new)
{
	if (!new || kube_is_deleting(new)) {
		waits_clear(controller->claims->waits, new ?: old);
		attempt_forget(controller->claims, new ?: old);
		return;
	}
	if (old)
		record_events(controller, old, new);
	/* Our own report of a failure must not cut its backoff short. */
	if (old && text_equal(ready_reason(new), REASON_ERROR) && claim_is_observed(new) &&
	    kube_condition_changed(old, new, "Ready"))
		return;
	kube_queue_add(controller->queues[QUEUE_CLAIMS], kube_namespace(new), kube_name(new));
}

static void wake(struct controller *controller, const json_t *claim)
{
	if (claim)
		kube_queue_add(controller->queues[QUEUE_CLAIMS], kube_namespace(claim),
			       kube_name(claim));
}

static void on_sandbox(struct controller *controller, const json_t *old, const json_t *new)
{
	struct claims *claims = controller->claims;
	const char *namespace = kube_namespace(new ?: old);

	wake(controller, lineage_owner(controller, CACHE_CLAIMS, old));
	wake(controller, lineage_owner(controller, CACHE_CLAIMS, new));
	waits_wake(claims->waits, AWAIT_SANDBOX, namespace, kube_name(new ?: old));
	if (stock_on_sandbox(claims->stock, old, new))
		waits_wake(claims->waits, AWAIT_ANY_MEMBER, namespace,
			   kube_controller(new).name ?: "");
}

static void on_pod(struct controller *controller, const json_t *old, const json_t *new)
{
	if (!old)
		wake(controller, lineage_claim(controller, new));
	if (pod_node(new) && !pod_node(old))
		waits_wake(controller->claims->waits, AWAIT_SANDBOX, kube_namespace(new),
			   kube_name(new));
}

static void on_pool(struct claims *claims, const json_t *old, const json_t *new)
{
	if (!new)
		stock_forget_pool(claims->stock, old);
	if (!json_equal(json_at(old, "spec", "sandboxTemplateRef"),
			json_at(new, "spec", "sandboxTemplateRef")))
		waits_wake(claims->waits, AWAIT_POOL, kube_namespace(new ?: old),
			   kube_name(new ?: old));
}

void claim_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		   const json_t *new)
{
	if (cache == CACHE_CLAIMS)
		on_claim(controller, old, new);
	else if (cache == CACHE_SANDBOXES)
		on_sandbox(controller, old, new);
	else if (cache == CACHE_POOLS)
		on_pool(controller->claims, old, new);
	else if (cache == CACHE_TEMPLATES)
		waits_wake(controller->claims->waits, AWAIT_TEMPLATE, kube_namespace(new ?: old),
			   kube_name(new ?: old));
	else if (cache == CACHE_PODS)
		on_pod(controller, old, new);
}

void claim_on_plan(struct controller *controller, const json_t *pod)
{
	wake(controller, lineage_claim(controller, pod));
}
