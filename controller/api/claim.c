/*
 * The warm path is two writes in series: the patch that adopts a member, and, once the node
 * enforces the pod's new plan, the claim's status. The annotations go beside the first, and Events
 * after.
 */
#include "controller/api/claim.h"

#include "controller/api/claim_acquire.h"
#include "controller/api/claim_attempt.h"
#include "controller/api/claim_metadata.h"
#include "controller/api/claim_stock.h"
#include "controller/api/claim_waits.h"
#include "controller/api/lineage.h"
#include "controller/api/sandbox_save.h"
#include "controller/api/sandbox_status.h"
#include "controller/egress/binding.h"
#include "controller/profile/profile.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

/* A save can end with no change to its Sandbox. */
#define SAVE_POLL_MS 1000

/* The wall clock can be set, and the machine suspended, so a far deadline is looked at again. */
#define LONGEST_WAIT_MS 600000

static int keep_extras(json_t *kept, const json_t *spec)
{
	json_t *env = json_at(spec, "env"), *volumes = json_at(spec, "volumeClaimTemplates");
	auto_json json_t *extras = NULL;
	auto_free char *text = NULL;

	if (json_array_size(env) == 0 && json_array_size(volumes) == 0)
		return 0;
	extras = json_pack("{sO* sO*}", "env", env, "volumeClaimTemplates", volumes);
	text = json_dumps(extras, JSON_COMPACT);
	return json_object_set_new(kept, "extras", json_string(text)) < 0 ? -ENOMEM : 0;
}

int claim_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	static const char *const paths[][4] = {
		{ "metadata", "generation" },
		{ "metadata", "creationTimestamp" },
		{ "metadata", "labels" },
		{ "metadata", "annotations", ANNOTATION_SANDBOX_NAME },
		{ "metadata", "annotations", ANNOTATION_FIRST_OBSERVED },
		{ "metadata", "annotations", ANNOTATION_TRACE },
		{ "spec", "warmPoolRef" },
		{ "spec", "lifecycle" },
		{ "spec", "additionalPodMetadata" },
		{ "status" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (kube_keep_path(kept, whole, paths[i]) < 0)
			return -ENOMEM;
	return keep_extras(kept, json_at(whole, "spec"));
}

static struct kube_cache *cache_of(const struct claim_pass *pass, enum cache_id cache)
{
	return pass->claims->controller->caches[cache];
}

static void run_again(const struct claim_pass *pass, int64_t delay_ms)
{
	kube_queue_add_after(pass->claims->controller->queues[QUEUE_CLAIMS], pass->work->namespace,
			     pass->work->name,
			     delay_ms < LONGEST_WAIT_MS ? delay_ms : LONGEST_WAIT_MS);
}

static json_t *owned_sandboxes(const struct claim_pass *pass)
{
	return kube_cache_owned_by(cache_of(pass, CACHE_SANDBOXES), pass->work->namespace,
				   kube_uid(pass->view.claim));
}

static const json_t *find_sandbox(const struct claim_pass *pass)
{
	json_t *owned = owned_sandboxes(pass);

	return json_at(owned, claim_sandbox_name(pass->view.claim) ?: "")
		       ?: json_object_iter_value(json_object_iter(owned));
}

/* Of several Sandboxes, the one that counts is the one that the status names. */
static int delete_sandboxes(const struct claim_pass *pass, const json_t *spared)
{
	json_t *owned = owned_sandboxes(pass);
	const json_t *sandbox;
	const char *name;

	json_object_foreach(owned, name, sandbox)
		if (sandbox != spared && !kube_is_deleting(sandbox))
			return kube_work_delete(pass->work, cache_of(pass, CACHE_SANDBOXES),
						sandbox);
	return 0;
}

static void check_expiry(struct claim_pass *pass, int64_t now_ms)
{
	int64_t due_ms;

	if (claim_expiry(pass->view.claim, &due_ms) < 0)
		obstruct(&pass->view.obstacle, REASON_ERROR,
			 "spec.lifecycle.shutdownTime: write it as in 2030-01-31T18:00:00Z");
	else if (due_ms <= now_ms)
		pass->view.expired = true;
	else if (due_ms != INT64_MAX)
		run_again(pass, due_ms - now_ms);
}

/*
 * Only an edit of the claim brings metadata to its Sandbox. An edit of the template does not, since
 * labels decide which policies a running sandbox is under.
 */
static int sync_metadata(struct claim_pass *pass)
{
	const struct controller *controller = pass->claims->controller;
	const json_t *claim = pass->view.claim, *sandbox = pass->view.sandbox;
	struct obstacle *obstacle = &pass->view.obstacle;
	json_t *patch;
	int r;

	if (claim_is_observed(claim) && !claim_is_in_trouble(claim) &&
	    text_equal(kube_label(claim, LABEL_CREATED_BY) ?: "",
		       kube_label(sandbox, LABEL_CREATED_BY) ?: ""))
		return 0;
	if (claim_metadata_check(claim, controller->settings->allowed_label_domains, obstacle) < 0)
		return 0;
	r = claim_metadata_patch(claim, claim_template_of(controller, sandbox), sandbox, &patch,
				 obstacle);
	if (r == -EINVAL)
		return waits_add(pass->claims->waits, claim, AWAIT_TEMPLATE,
				 kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF) ?: "");
	if (r < 0)
		return r;
	return kube_work_patch(pass->work, cache_of(pass, CACHE_SANDBOXES), sandbox, KUBE_MERGE,
			       NULL, patch);
}

/* A claim turns Ready, or stays so for a new pod, only once the pod's plan is enforced. */
static void await_enforcement(struct claim_pass *pass)
{
	struct controller *controller = pass->claims->controller;
	const json_t *claim = pass->view.claim, *sandbox = pass->view.sandbox, *pod;
	bool is_ready = kube_condition_is_true(claim, "Ready") &&
			text_equal(claim_sandbox_name(claim), kube_name(sandbox)) &&
			json_equal(json_at(claim, "status", "sandbox", "podIPs"),
				   json_at(sandbox, "status", "podIPs"));
	struct error why = { .message = "Pod does not exist" };
	int64_t patience_ms;

	if (!kube_condition_is_true(sandbox, "Ready") || (is_ready && claim_is_observed(claim)))
		return;
	pod = lineage_pod(controller, sandbox);
	if (pod && binding_is_enforced(controller, sandbox, pod, &why))
		return;
	obstruct(&pass->view.obstacle, REASON_NOT_READY, "%s", why.message);
	patience_ms = attempt_patience_ms(pass->claims, claim);
	if (patience_ms > 0)
		run_again(pass, patience_ms);
	/* After an edit it stays Ready, and its observed generation waits. */
	pass->quiet = is_ready || patience_ms > 0;
}

static int tend(struct claim_pass *pass)
{
	const struct error *failure = pass->work->failure;
	int r = 0;

	if (kube_is_deleting(pass->view.sandbox))
		return 0;
	if (!failure)
		r = sync_metadata(pass);
	else if (is_refusal(failure) || !kube_condition_is_true(pass->view.claim, "Ready"))
		obstruct(&pass->view.obstacle, REASON_ERROR, "%s", failure->message);
	else
		pass->quiet = true; /* the API server's hiccup is not the sandbox's */
	if (r == 0 && !failure && !pass->view.obstacle.reason)
		await_enforcement(pass);
	return r;
}

/*
 * A claim that has lost its Sandbox says so before it takes another. That write also fails if the
 * cause is the claim's own deletion, which its watch has yet to show.
 */
static bool may_acquire(const json_t *claim)
{
	return !claim_sandbox_name(claim) && !says_sandbox_expired(claim);
}

static int annotate(const struct claim_pass *pass)
{
	const json_t *claim = pass->view.claim, *sandbox = pass->view.sandbox;
	bool warm = text_equal(kube_label(sandbox, LABEL_LAUNCH_TYPE), "warm");

	return kube_work_patch(pass->work, cache_of(pass, CACHE_CLAIMS), claim, KUBE_MERGE, NULL,
			       claim_annotations_patch(claim, warm ? kube_name(sandbox) : NULL));
}

static int report(const struct claim_pass *pass, int64_t now_ms)
{
	const json_t *claim = pass->view.claim;
	auto_json json_t *status = claim_status(&pass->view, now_ms);

	if (!status)
		return -ENOMEM;
	if (!claim_status_is_current(claim, status))
		return kube_work_set_status(pass->work, cache_of(pass, CACHE_CLAIMS), claim,
					    take_ptr(&status));
	if (pass->view.sandbox)
		attempt_forget(pass->claims, claim);
	return 0;
}

/* Whether its Sandbox has ended at the lifetime that a profile or the operator allows. */
static bool outlived_limit(const struct claim_pass *pass, int64_t now_ms)
{
	int64_t due_ms;

	if (!says_sandbox_expired(pass->view.sandbox))
		return false;
	due_ms = profile_life_terms(pass->claims->controller, pass->view.sandbox).expires_ms;
	return due_ms && due_ms <= now_ms;
}

static int clean_up(const struct claim_pass *pass, int64_t now_ms)
{
	const struct controller *controller = pass->claims->controller;
	const json_t *claim = pass->view.claim;
	const char *policy = json_text(claim, "spec", "lifecycle", "shutdownPolicy");
	bool ended = pass->view.expired || outlived_limit(pass, now_ms);

	if (ended && pass->view.sandbox && sandbox_awaits_save(controller, pass->view.sandbox)) {
		kube_queue_add(controller->queues[QUEUE_SANDBOXES], kube_namespace(claim),
			       kube_name(pass->view.sandbox));
		run_again(pass, SAVE_POLL_MS);
		return 0;
	}
	if (ended && text_equal(policy, "Delete"))
		return kube_work_delete(pass->work, cache_of(pass, CACHE_CLAIMS), claim);
	if (ended && text_equal(policy, "DeleteForeground"))
		return kube_work_delete_foreground(pass->work, cache_of(pass, CACHE_CLAIMS), claim);
	return delete_sandboxes(pass, pass->view.expired ? NULL : pass->view.sandbox);
}

int claim_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct claim_pass pass = { .claims = controller->claims, .work = work };
	const json_t *claim =
		kube_cache_get(controller->caches[CACHE_CLAIMS], work->namespace, work->name);
	struct claim_view *view = &pass.view;
	int64_t now_ms = clock_wall_ms();
	int r = 0;

	if (!claim || kube_is_deleting(claim))
		return 0;
	view->claim = claim;
	view->sandbox = find_sandbox(&pass);
	waits_clear(pass.claims->waits, claim);
	attempt_review(&pass);
	check_expiry(&pass, now_ms);

	if (!view->expired && !view->obstacle.reason) {
		if (view->sandbox)
			r = tend(&pass);
		else if (may_acquire(claim))
			r = claim_acquire(&pass);
	}
	if (r != 0 || pass.quiet || attempt_is_noting(pass.claims, claim))
		return r;
	/* Whoever sees the status name a Sandbox finds the annotations too. */
	if (view->sandbox && !view->expired && !work->failure)
		r = annotate(&pass);
	if (r == 0)
		r = report(&pass, now_ms);
	if (r == 0 && !work->failure)
		r = clean_up(&pass, now_ms);
	if (r == 0 && !view->sandbox)
		r = annotate(&pass);
	return r;
}

struct claims *claims_new(struct controller *controller)
{
	struct claims *claims = malloc(sizeof(*claims));

	if (!claims)
		return NULL;
	*claims = (struct claims){ .controller = controller,
				   .stock = stock_new(controller),
				   .waits = waits_new(controller->queues[QUEUE_CLAIMS]) };
	if (!claims->stock || !claims->waits)
		claims_free(take_ptr(&claims));
	return claims;
}

void claims_free(struct claims *claims)
{
	if (!claims)
		return;
	attempts_free(claims);
	waits_free(claims->waits);
	stock_free(claims->stock);
	free(claims);
}
