/*
 * A round reads the object and then watches it. Whatever ends the watch, the next round starts
 * afresh after a pause, so a user who may not watch is served by polling.
 */
#include "cli/kube/wait.h"

#include "cli/interrupt.h"
#include "cli/tell.h"
#include "lib/clock.h"
#include "lib/duration.h"
#include "lib/kube/decode.h"

#include <poll.h>

#define LEISURE_PERIOD_MS 1000
#define TICK_MS 100
#define PAUSE_TICKS 5
/* Bounds how long a deletion between the read and the watch goes unseen. */
#define SILENT_START_MS 1000
#define MAX_EVENT (16 << 20)

static void tell_reason(UNUSED void *ctx, const char *text, int64_t elapsed_ms)
{
	tell_waiting(text, elapsed_ms);
}

static bool is_interrupted(UNUSED void *ctx)
{
	return interrupt_signal();
}

struct patience patience_given = { PATIENCE_DEFAULT_S, tell_reason, is_interrupted, NULL };

const struct option patience_options[] = {
	{ "wait", 0, "DURATION", "Give up waiting after this long, or with 0 do not wait [5m]",
	  .seconds = &patience_given.seconds },
	{ 0 },
};

struct waiter {
	const struct cluster *cluster;
	const struct wait *wait;
	const struct patience *patience;
	int64_t start_ms, leisure_ms, silent_until_ms;
	json_t *object;
	bool has_read;
	struct buf input;
	struct error why;     /* the judge's fullest reason */
	struct error trouble; /* why the last read failed */
	int verdict;	      /* 1 or an error, once the wait is over */
};

static int judge(struct waiter *waiter, bool at_leisure, struct error *err)
{
	const struct wait *wait = waiter->wait;
	struct error why = { 0 };
	int r = wait->judge(wait->ctx, waiter->object, at_leisure, &why);

	if (r < 0 && err)
		*err = why;
	if (r == 0 && (at_leisure || !*waiter->why.message))
		waiter->why = why;
	return waiter->verdict = r;
}

static int see(struct waiter *waiter, json_t *object, struct error *err)
{
	const char *uid = waiter->wait->uid;

	json_decref(waiter->object);
	waiter->object = uid && !text_equal(kube_uid(object), uid) ? NULL : json_incref(object);
	waiter->has_read = true;
	return judge(waiter, false, err);
}

static const char *reason(const struct waiter *waiter)
{
	return waiter->trouble.code ? waiter->trouble.message : waiter->why.message;
}

static int keep_time(struct waiter *waiter, struct error *err)
{
	const struct patience *patience = waiter->patience;
	int64_t now_ms = clock_monotonic_ms(), elapsed_ms = now_ms - waiter->start_ms;
	char limit[DURATION_TEXT_SIZE];

	if (patience->cancelled && patience->cancelled(patience->ctx))
		return waiter->verdict = error_msg(err, EINTR, "interrupted");
	if (now_ms < waiter->leisure_ms)
		return 0;
	if (waiter->has_read && !waiter->trouble.code && judge(waiter, true, err) != 0)
		return waiter->verdict;
	waiter->leisure_ms = clock_monotonic_ms() + LEISURE_PERIOD_MS;
	if (elapsed_ms / 1000 >= patience->seconds) {
		duration_format(limit, patience->seconds);
		return waiter->verdict = error_msg(err, ETIMEDOUT,
						   "gave up after %s (--wait allows more): %s",
						   limit, reason(waiter));
	}
	if (patience->note)
		patience->note(patience->ctx, reason(waiter), elapsed_ms);
	return 0;
}

static int on_tick(void *ctx, struct error *err)
{
	struct waiter *waiter = ctx;

	if (waiter->object && clock_monotonic_ms() > waiter->silent_until_ms)
		return -EAGAIN;
	return keep_time(waiter, err);
}

static int on_events(void *ctx, struct span bytes, struct error *err)
{
	struct waiter *waiter = ctx;
	struct span rest, line;
	int r = 0;

	if (waiter->input.len > MAX_EVENT || buf_append(&waiter->input, bytes) < 0)
		return -ENOMEM;
	waiter->silent_until_ms = INT64_MAX;
	rest = buf_span(&waiter->input);
	while (r == 0 && span_take_until(&rest, '\n', &line)) {
		auto_json json_t *event = kube_decode(line);
		const char *type = json_text(event, "type");

		if (text_equal(type, "ADDED") || text_equal(type, "MODIFIED"))
			r = see(waiter, json_at(event, "object"), err);
		else
			r = text_equal(type, "DELETED") ? see(waiter, NULL, err) : -EAGAIN;
	}
	buf_consume(&waiter->input, waiter->input.len - rest.len);
	return r;
}

static void watch(struct waiter *waiter, struct error *err)
{
	const struct cluster_reader reader = { on_events, on_tick, waiter };
	char query[KUBE_PATH_SIZE], path[KUBE_PATH_SIZE];

	waiter->silent_until_ms = clock_monotonic_ms() + SILENT_START_MS;
	if (text_print(query, sizeof(query), "?watch=true&fieldSelector=metadata.name%%3D%s",
		       waiter->wait->name) == 0 &&
	    cluster_path(waiter->cluster, waiter->wait->resource, NULL, query, path, NULL) == 0)
		cluster_stream(waiter->cluster, path, &reader, err);
	buf_done(&waiter->input);
}

static void run_round(struct waiter *waiter, struct error *err)
{
	const struct wait *wait = waiter->wait;
	auto_json json_t *object = NULL;
	struct error failure;
	int r = cluster_get(waiter->cluster, wait->resource, wait->name, &object, &failure);

	waiter->trouble.code = 0;
	if (r == -ECONNABORTED || r == -EREMOTEIO)
		waiter->trouble = failure;
	else if (r < 0 && r != -ENOENT)
		waiter->verdict = error_msg(err, r, "%s", failure.message);
	else if (see(waiter, object, err) == 0)
		watch(waiter, err);
	for (int i = 0; i < PAUSE_TICKS && !waiter->verdict && keep_time(waiter, err) == 0; i++)
		poll(NULL, 0, TICK_MS);
}

int wait_for(const struct cluster *cluster, const struct wait *wait,
	     const struct patience *patience, json_t **ret, struct error *err)
{
	struct waiter waiter = { cluster, wait, patience, .start_ms = clock_monotonic_ms() };

	waiter.leisure_ms = waiter.start_ms + LEISURE_PERIOD_MS;
	while (waiter.verdict == 0)
		run_round(&waiter, err);
	if (waiter.verdict > 0 && ret)
		*ret = take_ptr(&waiter.object);
	json_decref(waiter.object);
	return waiter.verdict < 0 ? waiter.verdict : 0;
}

static int judge_gone(void *kind, const json_t *object, UNUSED bool at_leisure, struct error *why)
{
	const json_t *ready = kube_condition(object, "Ready");
	bool is_stuck = text_equal(json_text(ready, "reason"), "DeleteFailed");

	if (!object)
		return 1;
	error_format(why, 0, is_stuck ? json_text(ready, "message") : NULL,
		     "%s %s is being deleted", (const char *)kind, kube_name(object));
	return 0;
}

int wait_until_gone(const struct cluster *cluster, const struct kube_resource *resource,
		    const json_t *object, const struct patience *patience, struct error *err)
{
	const struct wait wait = { resource, kube_name(object), kube_uid(object), judge_gone,
				   (void *)resource->kind };

	return wait_for(cluster, &wait, patience, NULL, err);
}
