#include "lib/otlp/tracer.h"

#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/otlp/client.h"

#include <sys/param.h>

#define MAX_QUEUE (2 << 20)
#define MAX_BATCH (256 << 10)
#define MAX_ERROR 1024
#define GATHER_MS 500
#define DRAIN_MS 1000
#define NS_PER_US 1000ULL

/* From opentelemetry-proto's Span, Link and Status. */
enum {
	SPAN_TRACE_ID = 1, /* these two are the same in a link */
	SPAN_ID = 2,
	SPAN_PARENT_ID = 4,
	SPAN_NAME = 5,
	SPAN_KIND = 6,
	SPAN_START = 7,
	SPAN_END = 8,
	SPAN_ATTRIBUTES = 9,
	SPAN_LINKS = 13,
	SPAN_STATUS = 15,
	KIND_INTERNAL = 1,
	STATUS_MESSAGE = 2,
	STATUS_CODE = 3,
	CODE_ERROR = 2,
};

METRIC_COUNTER(spans_sent, "sunaba_otlp_spans_sent_total", "Spans that the collector has taken.");
METRIC_COUNTER(spans_lost, "sunaba_otlp_spans_lost_total",
	       "Spans that found the queue full, or that the collector rejected.");

struct tracer {
	struct otlp_client *client;
	struct timer *timer;
	struct buf queue;
	size_t posted_bytes, posted_spans; /* the first of the queue, while a request is open */
	bool draining, drained;
};

DEFINE_CLEANUP(struct tracer *, tracer_free)

static void post(void *ctx)
{
	struct tracer *tracer = ctx;
	struct span all = buf_span(&tracer->queue), rest = all;
	struct wire_field span;

	while (all.len - rest.len < MAX_BATCH && wire_take(&rest, &span))
		tracer->posted_spans++;
	tracer->posted_bytes = all.len - rest.len;
	otlp_client_post(tracer->client, SPAN(all.ptr, tracer->posted_bytes));
}

static void on_posted(void *ctx, const struct otlp_outcome *outcome, uint64_t wait_ms)
{
	struct tracer *tracer = ctx;
	size_t count = tracer->posted_spans;
	size_t lost = outcome->fate == OTLP_TAKEN ? MIN(outcome->rejected, count) : count;

	if (outcome->fate != OTLP_LATER) {
		buf_consume(&tracer->queue, tracer->posted_bytes);
		metric_add(&spans_sent, count - lost);
		metric_add(&spans_lost, lost);
	}
	tracer->posted_bytes = tracer->posted_spans = 0;
	tracer->drained = tracer->queue.len == 0 || outcome->fate == OTLP_LATER;
	if (tracer->queue.len == 0)
		buf_done(&tracer->queue);
	else if (wait_ms > 0 || tracer->queue.len >= MAX_BATCH || tracer->draining)
		timer_start(tracer->timer, wait_ms);
	else
		timer_start(tracer->timer, GATHER_MS);
}

static void add_ids(struct wire *wire, const struct trace_context *context)
{
	wire_bytes(wire, SPAN_TRACE_ID, SPAN(context->trace, sizeof(context->trace)));
	wire_bytes(wire, SPAN_ID, SPAN(context->span, sizeof(context->span)));
}

static void encode(struct wire *wire, const struct trace_span *span)
{
	struct trace_context own = trace_context_child(&span->parent, span->key ?: span->name);
	size_t item = wire_open(wire, OTLP_ITEM), part;

	add_ids(wire, &own);
	if (!trace_context_is_top(&span->parent))
		wire_bytes(wire, SPAN_PARENT_ID, SPAN(span->parent.span, sizeof(own.span)));
	wire_string(wire, SPAN_NAME, span_from(span->name));
	wire_varint(wire, SPAN_KIND, KIND_INTERNAL);
	wire_fixed64(wire, SPAN_START, span->began_us * NS_PER_US);
	wire_fixed64(wire, SPAN_END, MAX(span->began_us, span->ended_us) * NS_PER_US);
	otlp_attributes(wire, SPAN_ATTRIBUTES, span->attributes);
	if (span->link) {
		part = wire_open(wire, SPAN_LINKS);
		add_ids(wire, span->link);
		wire_close(wire, part);
	}
	if (span->error) {
		part = wire_open(wire, SPAN_STATUS);
		wire_string(wire, STATUS_MESSAGE,
			    SPAN(span->error, strnlen(span->error, MAX_ERROR)));
		wire_varint(wire, STATUS_CODE, CODE_ERROR);
		wire_close(wire, part);
	}
	wire_close(wire, item);
}

void tracer_add(struct tracer *tracer, const struct trace_span *span)
{
	auto_wire struct wire item = { 0 };

	if (!span->parent.sampled)
		return;
	encode(&item, span);
	if (item.failed || tracer->queue.len + item.buf.len > MAX_QUEUE ||
	    buf_append(&tracer->queue, buf_span(&item.buf)) < 0)
		metric_count(&spans_lost);
	else if (!tracer->posted_spans && !timer_running(tracer->timer))
		timer_start(tracer->timer, GATHER_MS);
}

static void give_up(void *ctx)
{
	struct tracer *tracer = ctx;

	tracer->drained = true;
}

void tracer_drain(struct tracer *tracer)
{
	auto_with(timer_free) struct timer *deadline = timer_new(give_up, tracer);

	if (!deadline || tracer->queue.len == 0)
		return;
	tracer->draining = true;
	tracer->drained = false;
	timer_start(deadline, DRAIN_MS);
	if (!tracer->posted_spans)
		timer_start(tracer->timer, 0);
	loop_run_until(&tracer->drained);
}

int tracer_new(const struct otlp_config *config, json_t *resource, struct tracer **ret,
	       struct error *err)
{
	auto_with(tracer_free) struct tracer *tracer = calloc(1, sizeof(*tracer));
	int r;

	if (!tracer || !(tracer->timer = timer_new(post, tracer)))
		return error_oom(err);
	r = otlp_client_new(config, "traces", resource, "sunaba.start", on_posted, tracer,
			    &tracer->client, err);
	if (r == 0)
		*ret = take_ptr(&tracer);
	return r;
}

void tracer_free(struct tracer *tracer)
{
	if (!tracer)
		return;
	otlp_client_free(tracer->client);
	timer_free(tracer->timer);
	buf_done(&tracer->queue);
	free(tracer);
}
