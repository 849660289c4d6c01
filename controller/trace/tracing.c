/* Which changes open a start, move it on and close it. */
#include "controller/trace/tracing.h"

#include "controller/api/claim_status.h"
#include "controller/api/lineage.h"
#include "controller/api/sandbox_status.h"
#include "controller/pod.h"
#include "controller/snapshot/restore.h"
#include "controller/trace/start.h"
#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/kube/value.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/text.h"
#include "lib/version.h"

#include <limits.h>
#include <sys/param.h>

/* A creation time is in whole seconds, so a watch that is no later than this knows better. */
#define PROMPT_US 3000000
#define KIND "sunaba.start.kind"

static int64_t created_us(const json_t *object)
{
	int64_t ms = 0;

	kube_time_parse(json_text(object, "metadata", "creationTimestamp") ?: "", &ms);
	return ms * 1000;
}

static int64_t appeared_us(const struct tracing *tracing, const json_t *object)
{
	int64_t now_us = clock_wall_us(), then_us = created_us(object);

	if (controller_is_synced(tracing->controller) && now_us - then_us < PROMPT_US)
		return now_us;
	return MIN(then_us, now_us);
}

/* So that a replica's first list does not take all that is unready for starting. */
static bool is_recent(const json_t *object)
{
	return object && clock_wall_us() - created_us(object) < START_PATIENCE_MS * 1000;
}

static bool is_ready(const json_t *object)
{
	return kube_condition_is_true(object, "Ready") ||
	       text_equal(ready_reason(object), "PodSucceeded");
}

/* A claim repeats its Sandbox's reasons. */
static bool has_failed(const json_t *object)
{
	return sandbox_is_blocked(object) || claim_is_in_trouble(object) ||
	       claim_has_expired(object) || says_sandbox_expired(object) ||
	       text_equal(ready_reason(object), "PodFailed");
}

static bool is_suspended(const json_t *sandbox)
{
	return suspension_is_wanted(sandbox, clock_wall_ms());
}

static bool may_start(const json_t *object)
{
	return object && !is_ready(object) && !kube_is_deleting(object) && !is_suspended(object);
}

static void follow(struct tracing *tracing, struct start *start, const json_t *old,
		   const json_t *new)
{
	const char *message = json_text(kube_condition(new, "Ready"), "message");

	if (!new || kube_is_deleting(new))
		start_close(tracing, start, "deleted before it was Ready");
	else if (is_ready(new))
		start_close(tracing, start, NULL);
	else if (is_suspended(new))
		start_close(tracing, start, "suspended before it was Ready");
	else if (has_failed(new) && kube_condition_changed(old, new, "Ready"))
		start_close(tracing, start, message ?: ready_reason(new));
	/* What a node or the scheduler has said is nearer to the cause. */
	else if (start->is_claim || !start->provided_us)
		start_note_trouble(start, message);
}

static void follow_pod(struct start *start, const json_t *pod)
{
	const char *node = pod_node(pod);

	if (start->scheduled_us)
		return;
	json_decref(take_ptr(&start->trouble));
	start_note_trouble(start, json_text(kube_condition(pod, "PodScheduled"), "message"));
	start_note(start, "k8s.node.name", node);
	start->scheduled_us = node ? clock_wall_us() : 0;
}

static void take_pod(const struct tracing *tracing, struct start *start, const json_t *pod)
{
	struct restore_wish wish = restore_wish_of(pod);

	text_print(start->subject, UID_SIZE, "%s", kube_uid(pod));
	start->provided_us = MAX(appeared_us(tracing, pod), start->began_us);
	start_note(start, "k8s.pod.name", kube_name(pod));
	start_note(start, "k8s.pod.uid", kube_uid(pod));
	start_note(start, "sunaba.snapshot.name", wish.name);
	if (wish.name)
		start_note(start, KIND, wish.resumes ? "resume" : "fork");
	follow_pod(start, pod);
	/* It was scheduled before this replica looked. */
	if (start->scheduled_us)
		start->scheduled_us = start->provided_us;
}

/* A Sandbox that is made for a claim starts inside the claim's span. */
static void join_claim(const struct tracing *tracing, struct start *start, const json_t *sandbox)
{
	struct kube_owner owner = kube_controller(sandbox);
	const struct start *claim = start_find(tracing, owner.uid);
	struct trace_context above;

	if (claim) {
		start->parent = start_context(claim);
		start->has_parent = true;
	} else if (text_equal(owner.kind, "SandboxClaim") && owner.uid &&
		   !lineage_owner(tracing->controller, CACHE_CLAIMS, sandbox)) {
		/* The claim's own watch is behind. */
		above = start->has_parent ? start->parent : trace_context_of(owner.uid);
		start->parent = trace_context_child(&above, owner.uid);
		start->has_parent = true;
	}
}

static void open_for_pod(struct tracing *tracing, const json_t *sandbox, const json_t *pod)
{
	struct start *start = start_open(tracing, sandbox, false, appeared_us(tracing, pod));

	if (!start)
		return;
	start_note(start, KIND, "replacement");
	take_pod(tracing, start, pod);
}

static void open_for_sandbox(struct tracing *tracing, const json_t *sandbox)
{
	const json_t *pod = lineage_pod(tracing->controller, sandbox);
	bool pooled = text_equal(kube_label(sandbox, LABEL_LAUNCH_TYPE), "warm");
	struct start *start;

	if (!is_recent(sandbox) || restore_wish_of(pod).resumes) {
		if (is_recent(pod))
			open_for_pod(tracing, sandbox, pod);
		return;
	}
	start = start_open(tracing, sandbox, false, appeared_us(tracing, sandbox));
	if (!start)
		return;
	start_note(start, KIND,
		   pooled				   ? "pool"
		   : restore_wish_of_sandbox(sandbox).name ? "fork"
							   : "cold");
	if (!pooled)
		join_claim(tracing, start, sandbox);
	if (pod)
		take_pod(tracing, start, pod);
}

static void provide(const struct tracing *tracing, struct start *claim, const json_t *sandbox)
{
	const json_t *pod = lineage_pod(tracing->controller, sandbox);
	struct trace_context top;

	claim->provided_us = clock_wall_us();
	claim->is_warm = text_equal(kube_label(sandbox, LABEL_LAUNCH_TYPE), "warm");
	start_note(claim, KIND, claim->is_warm ? "warm" : "cold");
	start_note(claim, "sunaba.sandbox.name", kube_name(sandbox));
	start_note(claim, "sunaba.sandbox.uid", kube_uid(sandbox));
	if (!claim->is_warm || !pod)
		return;
	top = trace_context_of(kube_uid(pod));
	claim->member = trace_context_child(&top, kube_uid(pod));
}

static void on_sandbox(struct tracing *tracing, const json_t *old, const json_t *new)
{
	struct start *start = start_find(tracing, kube_uid(new ?: old));
	struct start *claim = start_find(tracing, kube_controller(new).uid);

	if (claim && claim->is_claim && !claim->provided_us)
		provide(tracing, claim, new);
	if (start) {
		follow(tracing, start, old, new);
	} else if (!old && may_start(new) && !has_failed(new)) {
		open_for_sandbox(tracing, new);
	} else if (may_start(new) && is_suspended(old)) {
		start = start_open(tracing, new, false, clock_wall_us());
		if (start)
			start_note(start, KIND, "resume");
	}
}

static void on_claim(struct tracing *tracing, const json_t *old, const json_t *new)
{
	struct start *start = start_find(tracing, kube_uid(new ?: old));
	json_t *owned;

	if (start) {
		follow(tracing, start, old, new);
		return;
	}
	if (old || !may_start(new) || has_failed(new) || !is_recent(new))
		return;
	start = start_open(tracing, new, true, appeared_us(tracing, new));
	owned = kube_cache_owned_by(tracing->controller->caches[CACHE_SANDBOXES],
				    kube_namespace(new), kube_uid(new));
	if (start && json_object_size(owned) > 0)
		provide(tracing, start, json_object_iter_value(json_object_iter(owned)));
}

static void on_pod(struct tracing *tracing, const json_t *old, const json_t *new)
{
	const json_t *sandbox = lineage_owner(tracing->controller, CACHE_SANDBOXES, new);
	struct start *start = start_of_pod(tracing, new ?: old);

	if (start && (!new || kube_is_deleting(new)))
		start_close(tracing, start, "its pod was deleted before it was Ready");
	else if (start)
		follow_pod(start, new);
	if (start || old || !may_start(sandbox) || !is_recent(new) || kube_is_deleting(new) ||
	    pod_has_finished(new))
		return;
	start = start_find(tracing, kube_uid(sandbox));
	if (!start)
		open_for_pod(tracing, sandbox, new);
	else if (!start->provided_us)
		take_pod(tracing, start, new);
}

void tracing_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		     const json_t *new)
{
	void (*handle)(struct tracing *, const json_t *, const json_t *) =
		cache == CACHE_SANDBOXES ? on_sandbox
		: cache == CACHE_CLAIMS	 ? on_claim
		: cache == CACHE_PODS	 ? on_pod
					 : NULL;

	if (!controller->tracing || !handle)
		return;
	/* A new list can show another object under the same name. */
	if (old && new && !text_equal(kube_uid(old), kube_uid(new)))
		handle(controller->tracing, take_ptr(&old), NULL);
	handle(controller->tracing, old, new);
}

void tracing_before_plan(struct controller *controller)
{
	if (controller->tracing)
		controller->tracing->plan_began_us = clock_wall_us();
}

void tracing_after_plan(struct controller *controller, const json_t *pod)
{
	struct tracing *tracing = controller->tracing;
	struct start *start = start_of_pod(tracing, pod);

	if (!start || start->compiled_us || !fleet_plan(controller->fleet, kube_uid(pod)))
		return;
	start->compiled_us = clock_wall_us();
	/* A follower, or a replica's first list, compiles plans that nodes already have. */
	start->delivered = !controller->leading || !controller->ready;
	if (!start->delivered)
		start_emit(tracing, start,
			   (struct trace_span){
				   .name = "plan.compile",
				   .began_us = tracing->plan_began_us,
				   .ended_us = start->compiled_us,
				   .error = json_text(fleet_plan(controller->fleet, kube_uid(pod)),
						      "refusal") });
}

void tracing_on_applied(struct controller *controller, const json_t *pod)
{
	struct start *start = start_of_pod(controller->tracing, pod);

	if (!start || !start->compiled_us || start->delivered)
		return;
	start->delivered = true;
	start_emit(controller->tracing, start,
		   (struct trace_span){ .name = "plan.deliver",
					.began_us = start->compiled_us,
					.ended_us = clock_wall_us() });
}

int tracing_start(struct controller *controller, struct error *err)
{
	const struct settings *settings = controller->settings;
	char host[HOST_NAME_MAX + 1] = "";
	auto_json json_t *resource = NULL;
	struct tracing *tracing;

	if (text_empty(settings->otlp.endpoint))
		return 0;
	gethostname(host, sizeof(host) - 1);
	resource = json_pack("{ss ss ss}", "service.name", MANAGER, "service.version",
			     SUNABA_VERSION, "service.instance.id",
			     text_empty(settings->replica_name) ? host : settings->replica_name);
	tracing = controller->tracing = calloc(1, sizeof(*tracing));
	if (!tracing || !(tracing->sweep = timer_new(start_sweep, tracing)))
		return error_oom(err);
	tracing->controller = controller;
	return tracer_new(&settings->otlp, resource, &tracing->tracer, err);
}

void tracing_drain(struct controller *controller)
{
	if (controller->tracing)
		tracer_drain(controller->tracing->tracer);
}

void tracing_free(struct tracing *tracing)
{
	struct start *start, *next;

	if (!tracing)
		return;
	HASH_ITER(hh, tracing->starts, start, next)
		start_forget(tracing, start);
	tracer_free(tracing->tracer);
	timer_free(tracing->sweep);
	free(tracing);
}
