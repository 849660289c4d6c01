/* Spans for the stages that a pod's shim has timed. A node is trusted with no more than its pods.
 */
#include "controller/trace/start.h"
#include "controller/trace/tracing.h"
#include "lib/clock.h"
#include "lib/text.h"

#include <sys/param.h>

/* For one start, since a container that keeps failing is started again and again. */
#define MAX_STAGES 256
#define MAX_CONTAINER_NAME 63
#define KEY_SIZE 128
/* A message that seems to have taken longer, or less than no time, is from a clock that is off. */
#define MAX_TRANSIT_US 1000000

static const char *span_name(const json_t *stage)
{
	static const char *const names[][2] = {
		{ "attach", "shim.attach" },	  { "template", "vm.template" },
		{ "snapshot", "vm.snapshot" },	  { "restore", "vm.restore" },
		{ "setup", "guest.setup" },	  { "image", "container.image" },
		{ "create", "container.create" }, { "start", "container.start" },
	};

	if (strlen(json_text(stage, "container") ?: "") > MAX_CONTAINER_NAME)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (text_equal(json_text(stage, "name"), names[i][0]))
			return names[i][1];
	return NULL;
}

static void key_of(const json_t *stage, char key[KEY_SIZE])
{
	text_print(key, KEY_SIZE, "%s %s %lld", json_text(stage, "name"),
		   json_text(stage, "container") ?: "", json_int(stage, "began"));
}

static int64_t time_of(const json_t *object, const char *key)
{
	return MIN(MAX(json_int(object, key), 0), INT64_MAX / 4);
}

/* An image is prepared as a part of its container's creation, which the message has before it. */
static struct trace_context parent_of(const struct start *start, const json_t *stages, size_t index)
{
	const json_t *stage = json_array_get(stages, index);
	struct trace_context whole = start_context(start);
	char key[KEY_SIZE];

	while (text_equal(json_text(stage, "name"), "image") && index-- > 0) {
		const json_t *other = json_array_get(stages, index);

		if (text_equal(json_text(other, "name"), "create") &&
		    json_equal(json_at(other, "container"), json_at(stage, "container"))) {
			key_of(other, key);
			return trace_context_child(&whole, key);
		}
	}
	return whole;
}

static void emit(struct tracing *tracing, struct start *start, const json_t *stages, size_t index,
		 int64_t skew_us, int64_t now_us)
{
	const json_t *stage = json_array_get(stages, index), *built = json_at(stage, "built");
	auto_json json_t *attributes =
		json_pack("{ss* sO*}", "k8s.container.name", json_text(stage, "container"),
			  "sunaba.built", json_is_boolean(built) ? built : NULL);
	char key[KEY_SIZE];
	struct trace_span span = { .parent = parent_of(start, stages, index),
				   .name = span_name(stage),
				   .key = key,
				   .began_us = MIN(time_of(stage, "began") + skew_us, now_us),
				   .ended_us = MIN(time_of(stage, "ended") + skew_us, now_us),
				   .error = json_text(stage, "error"),
				   .attributes = attributes };

	if (!span.name)
		return;
	key_of(stage, key);
	start_emit(tracing, start, span);
	start_note_trouble(start, span.error);
	if (text_equal(json_text(stage, "name"), "start") && !span.error)
		start->started_us = MAX(start->started_us, span.ended_us);
}

void tracing_on_stages(void *ctx, const char *namespace, const char *name, const json_t *body)
{
	struct controller *controller = ctx;
	const json_t *pod = kube_cache_get(controller->caches[CACHE_PODS], namespace, name);
	struct start *start = start_of_pod(controller->tracing, pod);
	const json_t *stages = json_at(body, "stages");
	int64_t now_us = clock_wall_us(), skew_us = now_us - time_of(body, "sent");

	if (!start || !text_equal(start->subject, json_text(body, "uid")))
		return;
	if (skew_us >= 0 && skew_us <= MAX_TRANSIT_US)
		skew_us = 0;
	for (size_t i = 0; i < json_array_size(stages) && start->n_stages < MAX_STAGES; i++) {
		start->n_stages++;
		emit(controller->tracing, start, stages, i, skew_us, now_us);
	}
}
