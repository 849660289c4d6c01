#include "controller/api/pool_report.h"

#include "controller/api/lineage.h"
#include "controller/api/sandbox_hash.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

#define STATUS_GAP_MS 250
#define EVENT_GAP_MS 2000

/* Whether the gap since the last time has passed. If not, the pool is looked at again then. */
static bool take_turn(struct controller *controller, const struct kube_work *work, int64_t *next_ms,
		      unsigned gap_ms)
{
	int64_t now_ms = clock_monotonic_ms();

	if (now_ms < *next_ms) {
		kube_queue_add_after(controller->queues[QUEUE_POOLS], work->namespace, work->name,
				     *next_ms - now_ms);
		return false;
	}
	*next_ms = now_ms + gap_ms;
	return true;
}

static enum stall find_stall(const struct pool_state *state, const json_t *template)
{
	if (!template)
		return STALL_NO_TEMPLATE;
	if (state->refusal)
		return STALL_REFUSED;
	if (state->roster.lists[STANDING_BLOCKED])
		return STALL_BLOCKED;
	if (state->roster.lists[STANDING_HELD])
		return STALL_UNSCHEDULED;
	return state->stuck ? STALL_STUCK : STALL_NONE;
}

/* One member speaks for all of its standing. */
static char *quote(const struct controller *controller, const struct pool_state *state,
		   const json_t *pool, enum standing standing, const char *what, const char *type)
{
	const char *name = state->roster.lists[standing]->name;
	const json_t *sandbox =
		kube_cache_get(controller->caches[CACHE_SANDBOXES], kube_namespace(pool), name);
	/* A Sandbox's status can be behind its pod's. */
	const json_t *condition = kube_condition(sandbox, type)
					  ?: kube_condition(lineage_pod(controller, sandbox), type);

	return text_format("Sandbox %s %s: %s: %s", name, what,
			   json_text(condition, "reason") ?: "",
			   json_text(condition, "message") ?: "");
}

static char *describe(const struct controller *controller, const struct pool_state *state,
		      const json_t *pool)
{
	switch (state->reported) {
	case STALL_NO_TEMPLATE:
		return text_format("SandboxTemplate \"%.253s\" does not exist",
				   json_text(pool, "spec", "sandboxTemplateRef", "name") ?: "");
	case STALL_REFUSED:
		return text_format("A Sandbox cannot be created: %s", state->refusal);
	case STALL_BLOCKED:
		return quote(controller, state, pool, STANDING_BLOCKED, "cannot start", "Ready");
	case STALL_UNSCHEDULED:
		return quote(controller, state, pool, STANDING_HELD,
			     "is kept, though its pod is not scheduled", "PodScheduled");
	case STALL_STUCK:
		return text_format("A Sandbox was not ready for %u s, and is replaced: %s",
				   controller->settings->pool_grace_seconds, state->stuck);
	default:
		return strdup("Nothing holds the pool back any more");
	}
}

static void report_stall(struct controller *controller, const struct kube_work *work,
			 struct pool_state *state, const json_t *pool, const json_t *template)
{
	enum stall stall = find_stall(state, template);
	auto_free char *message = NULL;

	if (stall == state->reported ||
	    !take_turn(controller, work, &state->next_event_ms, EVENT_GAP_MS))
		return;
	state->reported = stall;
	message = describe(controller, state, pool);
	if (message && stall == STALL_NONE)
		controller_inform(controller, CACHE_POOLS, pool, "WarmPoolProgressing", message);
	else if (message)
		controller_warn(controller, CACHE_POOLS, pool, "WarmPoolNotProgressing", message);
}

static json_t *status_of(const struct roster *roster, const json_t *pool)
{
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(pool), hash);
	return json_pack("{sI sI ss+ sI}", "replicas", (json_int_t)roster_replicas(roster),
			 "readyReplicas", (json_int_t)roster->counts[STANDING_READY], "selector",
			 LABEL_POOL "=", hash, "observedGeneration",
			 json_int(pool, "metadata", "generation"));
}

int pool_report(struct controller *controller, struct kube_work *work, struct pool_state *state,
		const json_t *pool, const json_t *template)
{
	auto_json json_t *status = status_of(&state->roster, pool);

	report_stall(controller, work, state, pool, template);
	if (work->failure || json_equal(status, json_at(pool, "status")) ||
	    !take_turn(controller, work, &state->next_status_ms, STATUS_GAP_MS))
		return 0;
	return kube_work_set_status(work, controller->caches[CACHE_POOLS], pool, take_ptr(&status));
}
