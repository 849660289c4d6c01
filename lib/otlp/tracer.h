/* Spans on their way to the collector. They wait in memory, within a bound, and are best effort. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/otlp/config.h"
#include "lib/otlp/trace_context.h"

struct trace_span {
	struct trace_context parent;
	const char *name;
	const char *key;	    /* for trace_context_child(); NULL for the name */
	int64_t began_us, ended_us; /* on the wall clock */
	const char *error;	    /* NULL if it succeeded */
	const json_t *attributes;
	const struct trace_context *link; /* or NULL */
};

struct tracer;

int tracer_new(const struct otlp_config *config, json_t *resource, struct tracer **ret,
	       struct error *err);
void tracer_free(struct tracer *tracer);

void tracer_add(struct tracer *tracer, const struct trace_span *span);
/* Runs the loop for up to a second, to send what waits. For the way out. */
void tracer_drain(struct tracer *tracer);
