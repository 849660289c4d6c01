/*
 * A pool's reconciler only decides. It enters each creation and deletion in the roster, under a
 * name of its own choice, and leaves the write to that member's key. So writes run side by side, a
 * retry makes no second Sandbox, and neither does a watch that lags.
 *
 * A change to a member moves that one member in the roster. All of them are judged again only when
 * the template or the strategy changes.
 */
#include "controller/api/pool.h"

#include "controller/api/lineage.h"
#include "controller/api/pool_member.h"
#include "controller/api/pool_report.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/random.h>
#include <utlist.h>

/* Lets the claim that took a member finish before the refill competes with it. */
#define SETTLE_MS 50
/* Starting a VM is heavy work, and a claim's first command comes at once. */
#define FIRST_COMMAND_MS 300
/* Members that fall due one after another are looked at together. */
#define LEAST_WAIT_MS 250
/* The wall clock can be set, so a far deadline is looked at again. */
#define LONGEST_WAIT_MS 600000
/* No event of a Sandbox without an owner reaches its pool. */
#define STRAY_POLL_MS 5000

int pool_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return kube_keep(kept, whole, "metadata", "generation")
		       ?: kube_keep(kept, whole, "spec")
				  ?: kube_keep(kept, whole, "status");
}

static const char *template_name(const json_t *pool)
{
	return json_text(pool, "spec", "sandboxTemplateRef", "name") ?: "";
}

static const json_t *template_of(const struct controller *controller, const json_t *pool)
{
	return kube_cache_get(controller->caches[CACHE_TEMPLATES], kube_namespace(pool),
			      template_name(pool));
}

static const json_t *sandbox_named(const struct controller *controller, const json_t *pool,
				   const char *name)
{
	return kube_cache_get(controller->caches[CACHE_SANDBOXES], kube_namespace(pool), name);
}

/* The owner's UID is not enough: a Sandbox's events find its pool by the owner's name. */
static bool is_member(const struct controller *controller, const json_t *pool,
		      const json_t *sandbox)
{
	return lineage_owner(controller, CACHE_POOLS, sandbox) == pool;
}

static size_t desired(const json_t *pool)
{
	json_int_t replicas = json_int(pool, "spec", "replicas");

	return replicas > 0 ? replicas : 0;
}

static struct pool_state *state_of(const struct controller *controller, const json_t *pool)
{
	const char *uid = kube_uid(pool);
	struct pool_state *state;

	HASH_FIND_STR(controller->pools, uid, state);
	return state;
}

static struct pool_state *state_new(struct controller *controller, const json_t *pool)
{
	size_t len = strlen(kube_uid(pool));
	auto_free struct pool_state *state = calloc(1, sizeof(*state) + len + 1);

	if (!state)
		return NULL;
	memcpy(state->uid, kube_uid(pool), len + 1);
	state->must_review = true;
	HASH_ADD(hh, controller->pools, uid, len, state);
	return state->hh.tbl ? take_ptr(&state) : NULL;
}

static void state_free(struct controller *controller, struct pool_state *state)
{
	HASH_DEL(controller->pools, state);
	roster_done(&state->roster);
	free(state->refusal);
	free(state->stuck);
	free(state);
}

void pools_repair(struct controller *controller)
{
	for (struct pool_state *state = controller->pools; state; state = state->hh.next)
		state->must_review = true;
}

void pools_free(struct controller *controller)
{
	struct pool_state *state, *next;

	HASH_ITER(hh, controller->pools, state, next)
		state_free(controller, state);
}

static struct member_view view_of(const struct controller *controller, const json_t *pool,
				  const json_t *sandbox)
{
	return (struct member_view){ controller->settings, pool, sandbox,
				     template_of(controller, pool),
				     lineage_pod(controller, sandbox) };
}

bool pool_offers(const struct controller *controller, const json_t *pool, const json_t *sandbox)
{
	const struct pool_state *state = state_of(controller, pool);
	const struct member *member =
		state ? roster_find(&state->roster, kube_name(sandbox)) : NULL;
	struct member_view view = view_of(controller, pool, sandbox);

	return lineage_controls(pool, sandbox) && !kube_label(sandbox, LABEL_QUARANTINED) &&
	       !(member && member->standing == STANDING_DISMISSED) && member_is_fit(&view);
}

static void note(char **slot, const char *text)
{
	free(*slot);
	*slot = text ? strdup(text) : NULL;
}

/* Gives a Sandbox that the pool controls its place in the roster. */
static void enter(const struct controller *controller, struct pool_state *state, const json_t *pool,
		  const json_t *sandbox)
{
	const struct member *member = roster_find(&state->roster, kube_name(sandbox));
	enum standing before = member ? member->standing : N_STANDINGS;
	struct member_view view = view_of(controller, pool, sandbox);
	struct verdict verdict = member_judge(&view, clock_wall_ms());

	if (before == STANDING_DISMISSED && verdict.standing != STANDING_LEAVING)
		return;
	if (before == STANDING_ORDERED)
		note(&state->refusal, NULL);
	if (verdict.stuck)
		note(&state->stuck,
		     json_text(kube_condition(sandbox, "Ready"), "message") ?: "it has no status");
	else if (verdict.standing == STANDING_READY && before != STANDING_READY)
		note(&state->stuck, NULL);
	if (verdict.due_ms < state->due_ms)
		state->due_ms = verdict.due_ms;
	if (!roster_put(&state->roster, kube_name(sandbox), verdict.standing))
		state->must_review = true;
}

static void add_member_key(struct controller *controller, const json_t *pool, const char *name)
{
	char key[KUBE_PATH_SIZE];

	if (text_print(key, sizeof(key), "%s/%s", kube_name(pool), name) == 0)
		kube_queue_add(controller->queues[QUEUE_MEMBERS], kube_namespace(pool), key);
}

static void review_all(struct controller *controller, struct pool_state *state, const json_t *pool)
{
	json_t *owned = kube_cache_owned_by(controller->caches[CACHE_SANDBOXES],
					    kube_namespace(pool), kube_uid(pool));
	const struct member *member;
	const json_t *sandbox;
	const char *name;

	state->must_review = false;
	state->due_ms = NEVER;
	json_object_foreach(owned, name, sandbox)
		if (is_member(controller, pool, sandbox))
			enter(controller, state, pool, sandbox);
	/* What the old template was refused for may be mended. */
	DL_FOREACH(state->roster.lists[STANDING_ORDERED], member)
		add_member_key(controller, pool, member->name);
	/* A shortage may have cost these their keys. */
	DL_FOREACH(state->roster.lists[STANDING_DISMISSED], member)
		add_member_key(controller, pool, member->name);
}

static void review_due(const struct controller *controller, struct pool_state *state,
		       const json_t *pool)
{
	static const enum standing timed[] = { STANDING_SPOILT, STANDING_STARTING };
	struct member *member, *next;

	state->due_ms = NEVER;
	for (size_t i = 0; i < ARRAY_SIZE(timed); i++)
		DL_FOREACH_SAFE(state->roster.lists[timed[i]], member, next)
			enter(controller, state, pool,
			      sandbox_named(controller, pool, member->name));
}

static void await_due(struct controller *controller, const struct kube_work *work, int64_t due_ms)
{
	int64_t wait_ms = due_ms - clock_wall_ms();

	if (wait_ms > LONGEST_WAIT_MS)
		wait_ms = LONGEST_WAIT_MS;
	kube_queue_add_after(controller->queues[QUEUE_POOLS], work->namespace, work->name,
			     wait_ms > LEAST_WAIT_MS ? wait_ms : LEAST_WAIT_MS);
}

static int refill(struct controller *controller, struct pool_state *state, const json_t *pool)
{
	struct roster *roster = &state->roster;
	char name[MEMBER_NAME_SIZE];
	uint32_t noise;

	while (roster_has_room(roster, desired(pool), controller->settings->pool_max_unready)) {
		/* One order is enough to find out when a refusal ends. */
		if (state->refusal && roster->lists[STANDING_ORDERED])
			break;
		if (getrandom(&noise, sizeof(noise), GRND_NONBLOCK) < 0)
			return -errno;
		member_name(name, kube_name(pool), noise);
		if (roster_find(roster, name) || sandbox_named(controller, pool, name))
			continue;
		if (!roster_put(roster, name, STANDING_ORDERED))
			return -ENOMEM;
		add_member_key(controller, pool, name);
	}
	return 0;
}

/* Only while the pool can spare the time, and only once however many claims follow. */
static bool refill_can_wait(struct controller *controller, const struct kube_work *work,
			    struct pool_state *state, const json_t *pool)
{
	int64_t left_ms = state->refill_ms - clock_monotonic_ms();

	if (left_ms <= 0 || 2 * state->roster.counts[STANDING_READY] < desired(pool)) {
		state->refill_ms = 0;
		return false;
	}
	kube_queue_add_after(controller->queues[QUEUE_POOLS], work->namespace, work->name, left_ms);
	return true;
}

static void thin_out(struct controller *controller, struct pool_state *state, const json_t *pool)
{
	struct roster *roster = &state->roster;
	struct member *member;

	while ((member = roster_next_to_go(roster, desired(pool)))) {
		roster_move(roster, member, STANDING_DISMISSED);
		add_member_key(controller, pool, member->name);
	}
	if (roster->counts[STANDING_READY] >= desired(pool))
		note(&state->stuck, NULL);
	if (HASH_COUNT(roster->by_name) - roster->counts[STANDING_ORDERED] >= desired(pool))
		note(&state->refusal, NULL);
}

int pool_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	const json_t *pool =
		kube_cache_get(controller->caches[CACHE_POOLS], work->namespace, work->name);
	const json_t *template = template_of(controller, pool);
	struct pool_state *state;
	int r = 0;

	if (!pool || kube_is_deleting(pool))
		return 0;
	state = state_of(controller, pool) ?: state_new(controller, pool);
	if (!state)
		return -ENOMEM;
	if (state->must_review)
		review_all(controller, state, pool);
	else if (state->due_ms <= clock_wall_ms())
		review_due(controller, state, pool);
	if (state->must_review)
		return -ENOMEM;
	if (state->due_ms != NEVER)
		await_due(controller, work, state->due_ms);
	thin_out(controller, state, pool);
	if (!refill_can_wait(controller, work, state, pool) && template)
		r = refill(controller, state, pool);
	return r ?: pool_report(controller, work, state, pool, template);
}

static void wake(struct controller *controller, const json_t *pool, unsigned delay_ms)
{
	struct kube_queue *queue = controller->queues[QUEUE_POOLS];

	if (delay_ms)
		kube_queue_add_after(queue, kube_namespace(pool), kube_name(pool), delay_ms);
	else
		kube_queue_add(queue, kube_namespace(pool), kube_name(pool));
}

/* The order stands until that Sandbox is gone, since any other would fare the same. */
static int await_stray(struct controller *controller, const struct kube_work *work,
		       struct pool_state *state, const json_t *pool, const json_t *stray)
{
	free(state->refusal);
	state->refusal = text_format("%s " LOST_OWNER, kube_name(stray));
	kube_queue_add_after(controller->queues[QUEUE_MEMBERS], work->namespace, work->name,
			     STRAY_POLL_MS);
	wake(controller, pool, SETTLE_MS);
	return 0;
}

static int create_member(struct controller *controller, struct kube_work *work,
			 struct pool_state *state, const json_t *pool, struct member *member)
{
	const json_t *template = template_of(controller, pool);
	struct roster *roster = &state->roster;
	const json_t *made = sandbox_named(controller, pool, member->name);
	/* Another leader may have given it to a claim before we saw it as a member. */
	bool void_order = !template || HASH_COUNT(roster->by_name) > desired(pool) ||
			  kube_label(made, LABEL_CLAIM_UID);

	if (made && !void_order)
		return await_stray(controller, work, state, pool, made);
	if (work->failure) {
		note(&state->refusal, work->failure->message);
		/* After any other failure the Sandbox may exist, so the order must stand. */
		void_order = (work->failure->code == EACCES || work->failure->code == EINVAL) &&
			     roster->counts[STANDING_ORDERED] > 1;
	}
	if (void_order)
		roster_remove(roster, member);
	if (void_order || work->failure) {
		wake(controller, pool, SETTLE_MS);
		return 0;
	}
	return kube_work_create(work, controller->caches[CACHE_SANDBOXES],
				member_sandbox(pool, template, member->name,
					       lineage_references(controller, CACHE_POOLS, pool)));
}

int pool_reconcile_member(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	const char *name = strchr(work->name, '/') + 1;
	auto_free char *pool_name = strndup(work->name, name - 1 - work->name);
	struct pool_state *state;
	struct member *member;
	const json_t *pool;

	if (!pool_name)
		return -ENOMEM;
	pool = kube_cache_get(controller->caches[CACHE_POOLS], work->namespace, pool_name);
	state = state_of(controller, pool);
	member = state ? roster_find(&state->roster, name) : NULL;
	if (member && member->standing == STANDING_ORDERED)
		return create_member(controller, work, state, pool, member);
	if (!member || member->standing != STANDING_DISMISSED || work->failure)
		return 0;
	/* This fails if a claim took it meanwhile, and by the next try it has left the roster. */
	return kube_work_delete(work, controller->caches[CACHE_SANDBOXES],
				sandbox_named(controller, pool, name));
}

/* Brings the roster of the pool that controls this version of a Sandbox up to the new version. */
static void track(struct controller *controller, const json_t *version, const json_t *new)
{
	const json_t *pool = lineage_owner(controller, CACHE_POOLS, version);
	struct pool_state *state = state_of(controller, pool);
	struct member *member = state ? roster_find(&state->roster, kube_name(version)) : NULL;
	bool awaited = member && (member->standing == STANDING_ORDERED ||
				  member->standing == STANDING_DISMISSED);

	if (!state)
		return;
	if (is_member(controller, pool, new))
		enter(controller, state, pool, new);
	else if (member)
		roster_remove(&state->roster, member);
	if (member && kube_label(new, LABEL_CLAIM_UID) && !state->refill_ms)
		state->refill_ms = clock_monotonic_ms() + FIRST_COMMAND_MS;
	wake(controller, pool, awaited ? 0 : SETTLE_MS);
}

static void on_sandbox(struct controller *controller, const json_t *old, const json_t *new)
{
	if (old && lineage_owner(controller, CACHE_POOLS, old) !=
			   lineage_owner(controller, CACHE_POOLS, new))
		track(controller, old, new);
	if (new)
		track(controller, new, new);
}

static void review_soon(struct controller *controller, const json_t *pool)
{
	struct pool_state *state = state_of(controller, pool);

	if (state)
		state->must_review = true;
	wake(controller, pool, 0);
}

static void on_pool(struct controller *controller, const json_t *old, const json_t *new)
{
	struct pool_state *state = state_of(controller, old);

	if (!new || kube_is_deleting(new)) {
		if (state)
			state_free(controller, state);
	} else if (!text_equal(template_name(old), template_name(new)) ||
		   !text_equal(json_text(old, "spec", "updateStrategy", "type") ?: "",
			       json_text(new, "spec", "updateStrategy", "type") ?: "")) {
		review_soon(controller, new);
	} else {
		wake(controller, new, 0);
	}
}

static void on_template(struct controller *controller, const json_t *old, const json_t *new)
{
	json_t *pools = kube_cache_in(controller->caches[CACHE_POOLS], kube_namespace(new ?: old));
	const json_t *pool;
	const char *name;

	/* A pool that has never been reconciled is in the queue already. */
	if (!controller->pools || text_equal(json_text(old, "hash"), json_text(new, "hash")))
		return;
	json_object_foreach(pools, name, pool)
		if (text_equal(template_name(pool), kube_name(new ?: old)))
			review_soon(controller, pool);
}

void pool_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		  const json_t *new)
{
	if (cache == CACHE_SANDBOXES)
		on_sandbox(controller, old, new);
	else if (cache == CACHE_POOLS)
		on_pool(controller, old, new);
	else if (cache == CACHE_TEMPLATES)
		on_template(controller, old, new);
}
