/*
 * A claim has the Sandbox whose controller it is. One write makes that so: a patch of a pool
 * member, or the creation of a Sandbox with the claim's name. The claim is not written first.
 *
 * No Sandbox goes to two claims. The patch names the member's resource version, so of all the
 * writes that were based on one version, the pool's deletion included, one succeeds. No later
 * version is offered again: see pool_offers().
 *
 * No claim gets two Sandboxes. A claim sends such a write only if the cache shows it none, and no
 * write of its for another Sandbox can have taken effect, or still can:
 *
 * - A write that succeeds is in the cache before the claim runs again, however late the watch is.
 * - A write that was neither accepted nor plainly refused is in doubt. Until that ends, the claim
 *   only repeats it, which is harmless. A patch stops being in doubt when the cache shows another
 *   version of the member, or none: either that is our result, or the patch can never apply. A
 *   creation stays in doubt until the cache shows its result, and a patch whose result lacks the
 *   owner until that Sandbox is gone.
 * - A new leader knows nothing of its predecessor's doubts. But it lists the Sandboxes afresh
 *   before it runs any claim, so it sees every write that has taken effect. And it prefers the
 *   member that the claim's annotation names, to contend with a write that is still under way.
 * - That leaves a write that outlasts the change of leader and that no annotation tells of. Even
 *   then the claim's status, written under its own resource version, names only one Sandbox, and
 *   claim.c deletes the other.
 *
 * Nothing leaks. A member that goes to a claim which was deleted meanwhile names an owner that does
 * not exist, so the garbage collector removes it. That costs the pool one member, since a claim
 * proves that it still exists before it tries for another.
 */
#include "controller/api/claim_acquire.h"

#include "controller/api/claim_attempt.h"
#include "controller/api/claim_cold.h"
#include "controller/api/claim_metadata.h"
#include "controller/api/claim_stock.h"
#include "controller/api/claim_waits.h"
#include "controller/api/lineage.h"
#include "controller/api/sandbox_status.h"
#include "controller/pod.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

/* How long a claim waits for a member's pod to get a node, before it starts cold. */
#define PENDING_MEMBER_MS 2000

const json_t *claim_template_of(const struct controller *controller, const json_t *sandbox)
{
	return kube_cache_get(controller->caches[CACHE_TEMPLATES], kube_namespace(sandbox),
			      kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF) ?: "");
}

static int await(const struct claim_pass *pass, enum awaited what, const char *name)
{
	return waits_add(pass->claims->waits, pass->view.claim, what, name ?: "");
}

static int adopt(struct claim_pass *pass, struct attempt *attempt, const json_t *member)
{
	const json_t *template = claim_template_of(pass->claims->controller, member);
	auto_json json_t *patch = NULL;
	int r = claim_metadata_patch(pass->view.claim, template, member, &patch,
				     &pass->view.obstacle);

	if (r < 0)
		return r;
	/* A conflict is settled by the member's next version. */
	r = await(pass, AWAIT_SANDBOX, kube_name(member));
	if (r == 0)
		r = kube_keep(patch, member, "metadata", "uid");
	return r < 0 ? r : attempt_send(pass, attempt, member, patch);
}

static int adopt_again(struct claim_pass *pass, struct attempt *attempt)
{
	const json_t *member = attempt_member(pass, attempt);
	const char *name = kube_name(attempt->member);

	if (member)
		return adopt(pass, attempt, member);
	return await(pass, AWAIT_SANDBOX, name)
		       ?: obstruct(&pass->view.obstacle, REASON_ERROR, "Sandbox %s " LOST_OWNER,
				   name);
}

static int create(struct claim_pass *pass, struct attempt *attempt, const json_t *pool)
{
	const char *name = json_text(pool, "spec", "sandboxTemplateRef", "name");
	const json_t *template = pass_lookup(pass, CACHE_TEMPLATES, name);
	struct obstacle *obstacle = &pass->view.obstacle;
	auto_json json_t *sandbox = NULL;
	int r;

	if (!template)
		return obstruct(obstacle, REASON_NO_TEMPLATE,
				"SandboxTemplate \"%.253s\" not found", name ?: "");
	r = claim_cold_sandbox(pass->view.claim, template, &sandbox, obstacle);
	if (r < 0)
		return r;
	if (pass_lookup(pass, CACHE_SANDBOXES, pass->work->name))
		return obstruct(obstacle, REASON_CREATE_PENDING,
				"An earlier Sandbox of this name is still being deleted");
	return attempt_send(pass, attempt, NULL, sandbox);
}

static int adopt_or_create(struct claim_pass *pass, struct attempt *attempt, const json_t *pool)
{
	int64_t left_ms = attempt->began_ms + PENDING_MEMBER_MS - clock_monotonic_ms();
	const json_t *member;
	int r = attempt_choose(pass, attempt, pool, &member);

	if (r < 0)
		return r;
	/* A member's status does not tell of every step of its start, but its pod does. */
	if (member && (member_readiness(member) != MEMBER_PENDING ||
		       pod_node(lineage_pod(pass->claims->controller, member))))
		return adopt(pass, attempt, member);
	/* It stays held, so that only as many claims wait as there are members to wait for. */
	if (member && left_ms > 0) {
		pass->quiet = true;
		kube_queue_add_after(pass->claims->controller->queues[QUEUE_CLAIMS],
				     pass->work->namespace, pass->work->name, left_ms);
		return await(pass, AWAIT_SANDBOX, kube_name(member));
	}
	attempt_drop_member(attempt);
	return create(pass, attempt, pool);
}

/* One that is on its way out, or an earlier claim's, will soon be gone. */
static bool name_is_taken(const struct claim_pass *pass, const json_t *pool)
{
	const json_t *other = pass_lookup(pass, CACHE_SANDBOXES, pass->work->name);
	struct kube_owner owner = kube_controller(other);

	return other && !kube_is_deleting(other) && !lineage_controls(pool, other) &&
	       !(text_equal(owner.kind, "SandboxClaim") &&
		 text_equal(owner.name, pass->work->name));
}

static int acquire(struct claim_pass *pass, const char *pool_name, const json_t *pool)
{
	const json_t *claim = pass->view.claim;
	struct obstacle *obstacle = &pass->view.obstacle;
	struct attempt *attempt;

	if (pass->work->failure)
		return obstruct(obstacle, REASON_ERROR, "%s", pass->work->failure->message);
	if (claim_metadata_check(claim, pass->claims->controller->settings->allowed_label_domains,
				 obstacle) < 0)
		return -EINVAL;
	if (!pool)
		return obstruct(obstacle, REASON_NO_POOL, "SandboxWarmPool \"%.253s\" not found",
				pool_name);
	if (name_is_taken(pass, pool))
		return obstruct(obstacle, REASON_ERROR,
				"metadata.name: a Sandbox named %s exists, and this claim does not "
				"own it",
				pass->work->name);
	attempt = attempt_for(pass->claims, claim);
	if (!attempt)
		return -ENOMEM;
	if (attempt->may_be_gone)
		return attempt_check_claim(pass, attempt);
	if (attempt->n_in_doubt && attempt->member)
		return adopt_again(pass, attempt);
	if (attempt->n_in_doubt || claim_must_start_cold(claim))
		return create(pass, attempt, pool);
	return adopt_or_create(pass, attempt, pool);
}

int claim_acquire(struct claim_pass *pass)
{
	const json_t *claim = pass->view.claim;
	const char *pool_name = json_text(claim, "spec", "warmPoolRef", "name") ?: "";
	const json_t *pool = pass_lookup(pass, CACHE_POOLS, pool_name);
	int r = acquire(pass, pool_name, pool);

	if (!pass->view.obstacle.reason)
		return r;
	/* A claim that cannot use the member which it chose must not keep it from others. */
	attempt_review(pass);
	r = await(pass, AWAIT_POOL, pool_name) ?: await(pass, AWAIT_SANDBOX, pass->work->name);
	if (r == 0 && pool)
		r = await(pass, AWAIT_TEMPLATE,
			  json_text(pool, "spec", "sandboxTemplateRef", "name"));
	/* Such as under a quota that admits no further Sandbox. */
	if (r == 0 && pass->work->failure && !claim_must_start_cold(claim))
		r = await(pass, AWAIT_ANY_MEMBER, pool_name);
	return r;
}
