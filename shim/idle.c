/*
 * Once a second, a pod that may sleep is looked at from outside. Anything that it has done, or is
 * in the middle of, starts the wait afresh.
 *
 * No threshold tells work from probes, which under emulation can take most of a core. So CPU time
 * is judged only between chores: kubelet's calls, and inbound connections, of which all but the
 * probes count as activity anyway.
 */
#include "shim/idle.h"

#include "lib/clock.h"
#include "shim/idle_meter.h"
#include "shim/inbound.h"
#include "shim/pod.h"
#include "shim/presence.h"

#include <sys/param.h>

#define LOOK_MS 1000
#define LOOK_AGAIN_MS 130
/* A guest is still tidying up when a chore's answer has come. */
#define AFTER_CHORE_MS 100
/* It is work once the VM has used a burst more than its allowance. */
#define ALLOWANCE_PERCENT 5
#define BURST_US 250000
#define FIRST_BACKOFF_MS (60 * 1000)
#define MAX_BACKOFF_MS (60 * 60 * 1000)

struct idle {
	struct pod *pod;
	int64_t after_ms; /* 0 if the pod does not sleep */
	bool planned, has_warned;
	json_t *doubted; /* the exec probes that failed, or have yet to run */
	struct timer *look, *settle;

	bool watching;
	int64_t active_ms;
	uint64_t uses, begun;
	unsigned n_chores;

	/* The stretch between two chores that is being measured */
	bool measuring;
	int64_t since_ms;
	uint64_t cpu_us;
	int64_t excess_us;

	int64_t backoff_ms, not_before_ms;
};

void idle_note_activity(struct idle *idle)
{
	if (idle)
		idle->active_ms = clock_monotonic_ms();
}

static void explain(struct idle *idle, const char *cause)
{
	struct error notice;

	error_msg(&notice, ENOTSUP, "The sandbox stays awake: %s", cause);
	if (!idle->has_warned)
		node_link_notice(idle->pod->node, "CannotSleep", true, notice.message);
	idle->has_warned = true;
}

/* ---- Work ---- */

/* Judges the stretch that ends here, if there is one, and marks the start of the next. */
static void measure(struct idle *idle)
{
	int64_t now = clock_monotonic_ms(), allowed_us;
	struct error err;
	uint64_t cpu_us;

	if (meter_cpu(&idle->pod->footprint.cgroup, &cpu_us, &err) < 0) {
		explain(idle, err.message);
		idle_note_activity(idle);
		return;
	}
	allowed_us = (now - idle->since_ms) * 1000 * ALLOWANCE_PERCENT / 100;
	if (idle->measuring)
		idle->excess_us =
			MAX(0, idle->excess_us + (int64_t)(cpu_us - idle->cpu_us) - allowed_us);
	if (idle->excess_us > BURST_US) {
		idle->excess_us = 0;
		idle_note_activity(idle);
	}
	idle->measuring = true;
	idle->since_ms = now;
	idle->cpu_us = cpu_us;
}

static void on_settled(void *idle)
{
	measure(idle);
}

static void review_chores(void *ctx)
{
	struct idle *idle = ctx;

	if (!idle->watching)
		return;
	if (idle->n_chores == 0 && inbound_usage(idle->pod->inbound).connections == 0) {
		if (!idle->measuring)
			timer_start(idle->settle, AFTER_CHORE_MS);
		return;
	}
	timer_stop(idle->settle);
	if (idle->measuring)
		measure(idle);
	idle->measuring = false;
}

void idle_begin_chore(struct idle *idle)
{
	if (!idle)
		return;
	idle->n_chores++;
	review_chores(idle);
}

void idle_end_chore(struct idle *idle)
{
	if (!idle)
		return;
	idle->n_chores -= idle->n_chores > 0;
	review_chores(idle);
}

void idle_end_probe(struct idle *idle, const json_t *entry, bool passed)
{
	if (!idle)
		return;
	for (size_t i = json_array_size(idle->doubted); i-- > 0;)
		if (json_equal(json_array_get(idle->doubted, i), entry))
			json_array_remove(idle->doubted, i);
	if (!passed) {
		json_array_append_new(idle->doubted, json_deep_copy(entry));
		idle_note_activity(idle);
	}
	idle_end_chore(idle);
}

/* ---- The decision ---- */

/* The relay's own connections cross the tap too. They are judged when they end. */
static bool has_been_active(struct idle *idle)
{
	struct inbound_usage usage = inbound_usage(idle->pod->inbound);
	struct traffic traffic;
	struct error err;
	bool changed;

	if (meter_traffic(idle->pod->network, &traffic, &err) < 0) {
		explain(idle, err.message);
		return true;
	}
	changed = usage.uses != idle->uses || traffic.begun != idle->begun;
	idle->uses = usage.uses;
	idle->begun = traffic.begun;
	return changed || traffic.connections > usage.connections || idle->pod->n_commands > 0 ||
	       !usage.probes_pass || json_array_size(idle->doubted) > 0;
}

static void on_look(void *ctx)
{
	struct idle *idle = ctx;
	int64_t now = clock_monotonic_ms();

	timer_start(idle->look, LOOK_MS);
	if (idle->measuring)
		measure(idle);
	if (has_been_active(idle))
		idle_note_activity(idle);
	if (now - idle->active_ms < idle->after_ms || now < idle->not_before_ms)
		return;
	/* On a crowded node, a busy VM may get less than the allowance. It never stops asking. */
	if (!idle->measuring || meter_is_runnable(&idle->pod->footprint.cgroup)) {
		if (now - idle->active_ms < idle->after_ms + 10 * LOOK_MS)
			timer_start(idle->look, LOOK_AGAIN_MS);
		return;
	}
	idle_note_activity(idle);
	presence_sleep(idle->pod);
}

static void review_watch(struct idle *idle)
{
	struct pod *pod = idle->pod;
	bool watching = idle->after_ms > 0 && presence_is_awake(pod);

	if (!pod->inbound || watching == idle->watching)
		return;
	idle->watching = watching;
	idle->measuring = false;
	idle->excess_us = 0;
	timer_stop(idle->settle);
	timer_stop(idle->look);
	inbound_observe(pod->inbound, watching ? review_chores : NULL, idle);
	if (!watching)
		return;
	idle_note_activity(idle);
	timer_start(idle->look, LOOK_MS);
	review_chores(idle);
}

void idle_note_presence(struct idle *idle)
{
	if (!idle)
		return;
	if (idle->pod->presence.state == PRESENCE_ASLEEP)
		idle->backoff_ms = 0;
	review_watch(idle);
}

void idle_note_failure(struct idle *idle)
{
	if (!idle)
		return;
	idle->backoff_ms = MIN(MAX(2 * idle->backoff_ms, FIRST_BACKOFF_MS), MAX_BACKOFF_MS);
	idle->not_before_ms = clock_monotonic_ms() + idle->backoff_ms;
}

void idle_follow_plan(struct idle *idle, const json_t *plan)
{
	json_int_t seconds = json_int(plan, "sleep", "afterSeconds");

	if (!idle || (json_at(plan, "refusal") && !json_at(plan, "inbound")))
		return;
	/* Later, a startup probe may have passed for good before the plan named it. */
	if (!idle->planned)
		json_array_extend(idle->doubted, json_at(plan, "probes", "exec"));
	idle->planned = true;
	if (seconds > 0 && json_array_size(json_at(plan, "probes", "https")) > 0) {
		explain(idle,
			"an HTTPS probe cannot be told from a client without the server's key");
		seconds = 0;
	}
	idle->after_ms = 1000 * MIN(MAX(seconds, 0), INT32_MAX);
	review_watch(idle);
}

struct idle *idle_new(struct pod *pod)
{
	struct idle *idle = malloc(sizeof(*idle));

	if (!idle)
		return NULL;
	*idle = (struct idle){ .pod = pod,
			       .doubted = json_array(),
			       .look = timer_new(on_look, idle),
			       .settle = timer_new(on_settled, idle) };
	if (!idle->doubted || !idle->look || !idle->settle) {
		idle_free(idle);
		return NULL;
	}
	return idle;
}

void idle_free(struct idle *idle)
{
	if (!idle)
		return;
	if (idle->pod->inbound)
		inbound_observe(idle->pod->inbound, NULL, NULL);
	timer_free(idle->look);
	timer_free(idle->settle);
	json_decref(idle->doubted);
	free(idle);
}
