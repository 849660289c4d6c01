#include "controller/trace/start.h"

#include "lib/clock.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

#define MAX_OPEN 8192
#define SWEEP_MS 10000
#define CAUSE_SIZE 1024

struct start *start_find(const struct tracing *tracing, const char *uid)
{
	struct start *start = NULL;

	if (uid)
		HASH_FIND_STR(tracing->starts, uid, start);
	return start;
}

struct start *start_of_pod(const struct tracing *tracing, const json_t *pod)
{
	struct start *start = tracing ? start_find(tracing, kube_controller(pod).uid) : NULL;

	return start && !start->is_claim && text_equal(start->subject, kube_uid(pod)) ? start
										      : NULL;
}

struct start *start_open(struct tracing *tracing, const json_t *object, bool is_claim,
			 int64_t began_us)
{
	auto_free struct start *start =
		HASH_COUNT(tracing->starts) < MAX_OPEN ? malloc(sizeof(*start)) : NULL;

	if (!start)
		return NULL;
	*start = (struct start){ .is_claim = is_claim,
				 .opened_ms = clock_monotonic_ms(),
				 .began_us = began_us };
	if (text_print(start->uid, UID_SIZE, "%s", kube_uid(object)) < 0)
		return NULL;
	HASH_ADD_STR(tracing->starts, uid, start);
	if (!start->hh.tbl)
		return NULL;
	/* Until a Sandbox has a pod. */
	text_print(start->subject, UID_SIZE, "%s", start->uid);
	start->has_parent =
		trace_context_parse(kube_annotation(object, ANNOTATION_TRACE), &start->parent);
	start->attributes = json_object();
	start_note(start, "k8s.namespace.name", kube_namespace(object));
	start_note(start, is_claim ? "sunaba.claim.name" : "sunaba.sandbox.name",
		   kube_name(object));
	start_note(start, is_claim ? "sunaba.claim.uid" : "sunaba.sandbox.uid", start->uid);
	if (!timer_running(tracing->sweep))
		timer_start(tracing->sweep, SWEEP_MS);
	return take_ptr(&start);
}

void start_forget(struct tracing *tracing, struct start *start)
{
	HASH_DEL(tracing->starts, start);
	json_decref(start->attributes);
	json_decref(start->trouble);
	free(start);
}

void start_note(struct start *start, const char *attribute, const char *value)
{
	if (!text_empty(value))
		json_object_set_new(start->attributes, attribute, json_string(value));
}

void start_note_trouble(struct start *start, const char *trouble)
{
	if (text_empty(trouble))
		return;
	json_decref(start->trouble);
	start->trouble = json_stringn_nocheck(trouble, strnlen(trouble, CAUSE_SIZE / 2));
}

static struct trace_context parent_of(const struct start *start)
{
	return start->has_parent ? start->parent : trace_context_of(start->subject);
}

struct trace_context start_context(const struct start *start)
{
	struct trace_context parent = parent_of(start);

	return trace_context_child(&parent, start->subject);
}

void start_emit(struct tracing *tracing, const struct start *start, struct trace_span span)
{
	auto_json json_t *attributes = json_copy(start->attributes);

	json_object_update(attributes, (json_t *)span.attributes);
	span.attributes = attributes;
	if (!span.parent.sampled)
		span.parent = start_context(start);
	span.began_us = MAX(span.began_us, start->began_us);
	tracer_add(tracing->tracer, &span);
}

/* One that has begun and not ended is the one that the start failed in, if it failed. */
static void emit_stage(struct tracing *tracing, const struct start *start,
		       const struct trace_span *whole, const char *name, int64_t began_us,
		       int64_t ended_us)
{
	if (began_us)
		start_emit(tracing, start,
			   (struct trace_span){ .name = name,
						.began_us = began_us,
						.ended_us = ended_us ?: whole->ended_us,
						.error = ended_us ? NULL : whole->error });
}

static void emit_all(struct tracing *tracing, const struct start *start, const char *error)
{
	char key[UID_SIZE + 24];
	struct trace_span whole = {
		.parent = parent_of(start),
		.name = start->is_claim ? "claim.start" : "sandbox.start",
		.key = start->subject,
		.began_us = start->began_us,
		.ended_us = clock_wall_us(),
		.error = error,
		.attributes = start->attributes,
		.link = start->member.sampled ? &start->member : NULL,
	};

	/* A Sandbox can fail to get a pod more than once. Such a span has nothing under it. */
	if (!start->is_claim && !start->provided_us) {
		text_print(key, sizeof(key), "%s %lld", start->uid, (long long)start->began_us);
		whole.key = key;
	} else if (start->is_claim) {
		emit_stage(tracing, start, &whole, "claim.acquire", start->began_us,
			   start->provided_us);
		if (start->is_warm)
			emit_stage(tracing, start, &whole, "claim.bind", start->provided_us, 0);
	} else {
		emit_stage(tracing, start, &whole, "pod.create", start->began_us,
			   start->provided_us);
		emit_stage(tracing, start, &whole, "pod.schedule", start->provided_us,
			   start->scheduled_us);
		if (!error)
			emit_stage(tracing, start, &whole, "pod.readiness", start->started_us, 0);
	}
	tracer_add(tracing->tracer, &whole);
}

void start_close(struct tracing *tracing, struct start *start, const char *error)
{
	const char *trouble = json_string_value(start->trouble);
	char cause[CAUSE_SIZE];

	if (error && trouble && !strstr(error, trouble) &&
	    text_print(cause, sizeof(cause), "%s: %s", error, trouble) >= 0)
		error = cause;
	if (tracing->controller->leading)
		emit_all(tracing, start, error);
	start_forget(tracing, start);
}

void start_sweep(void *ctx)
{
	struct tracing *tracing = ctx;
	struct start *start, *next;

	HASH_ITER(hh, tracing->starts, start, next) {
		if (clock_monotonic_ms() - start->opened_ms < START_PATIENCE_MS) {
			timer_start(tracing->sweep, SWEEP_MS);
			return;
		}
		start_close(tracing, start, "not Ready after 10 minutes");
	}
}
