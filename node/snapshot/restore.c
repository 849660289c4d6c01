#include "node/snapshot/restore.h"

#include "lib/loop.h"
#include "lib/text.h"
#include "node/snapshot/fetch.h"
#include "node/snapshot/marks.h"
#include "node/snapshot/settings.h"

#include <utlist.h>

#define MAX_MARK_JOBS 3

struct call {
	struct peer *peer; /* NULL once it is answered, or its shim has gone */
	json_int_t id;
	bool commit, busy, marked;
	unsigned mark_jobs;
	json_t *restore; /* the plan's, from when it had an id */
	struct timer *wake;
	struct call *prev, *next;
};

static struct call *calls;

static void answer(struct call *call, json_t *body, int fd)
{
	channel_reply(take_ptr(&call->peer)->channel, call->id, body, &fd, fd >= 0);
	timer_start(call->wake, 0);
}

static void refuse(struct call *call, const char *cause)
{
	channel_reply_error(take_ptr(&call->peer)->channel, call->id, cause);
	timer_start(call->wake, 0);
}

static void fail(struct call *call, const struct error *why)
{
	struct error err;

	error_msg(&err, why->code, "cannot restore the snapshot %s: %s",
		  json_text(call->restore, "name") ?: "", why->message);
	refuse(call, err.message);
}

/* Returns false if the call must wait for another plan, or has been refused. */
static bool take_restore(struct call *call)
{
	json_t *restore = json_at(call->peer->plan, "restore");
	const char *refusal =
		restore ? json_text(restore, "refusal") : "the pod's plan names no snapshot";

	if (refusal)
		refuse(call, refusal);
	if (refusal || json_at(restore, "pending"))
		return false;
	call->restore = json_incref(restore);
	return true;
}

static void on_fetched(void *ctx, struct fetched *fetched, const struct error *failure)
{
	struct call *call = ctx;
	struct peer *peer = call->peer;

	call->busy = false;
	if (failure) {
		peer_notice(peer, "RestoreRefused", failure->message, true);
		fail(call, failure);
		return;
	}
	json_decref(peer->restored);
	peer->restored = json_incref(call->restore);
	close_fd(&peer->runtime_hold);
	peer->runtime_hold = take_fd(&fetched->runtime_hold);
	answer(call, json_pack("{ss}", "directory", fetched->directory), fetched->hold);
}

static void advance_restore(struct call *call)
{
	if (marks_has(call->peer->uid)) {
		peer_notice(call->peer, "StartedCold",
			    "This pod has run its snapshot once, and never goes back to it. "
			    "It starts afresh from its images.",
			    true);
		answer(call, json_pack("{sb}", "cold", true), -1);
	} else if (take_restore(call)) {
		call->busy = true;
		fetch_start(call->peer->plan, on_fetched, call);
	}
}

static void tell_restored(const char *uid, const json_t *restore)
{
	if (json_text(restore, "id"))
		snapshot_settings.send("restored", json_pack("{ss sO}", "uid", uid, "snapshot",
							     json_at(restore, "id")));
}

static void on_marked(void *ctx, UNUSED json_t *result, const struct error *failure)
{
	struct call *call = ctx;

	call->busy = false;
	call->marked = !failure;
	timer_start(call->wake, 0);
	if (!call->peer)
		return;
	if (!failure)
		tell_restored(call->peer->uid, call->restore);
	else if (failure->code != TASK_DIED || call->mark_jobs == MAX_MARK_JOBS)
		fail(call, failure);
}

static void mark(struct call *call)
{
	struct error err;
	struct task *task;

	call->busy = true;
	call->mark_jobs++;
	if (task_fork(mark_job,
		      json_pack("{ss sO sI}", "id", call->peer->uid, "restore", call->restore,
				"shim", (json_int_t)call->peer->index),
		      on_marked, call, &task, &err) < 0)
		on_marked(call, NULL, &err);
}

/*
 * A fork that has its files goes on, whatever has become of the snapshot since. A save is marked
 * only once it is confirmed: a shim that tires of waiting for that must still be able to resume it.
 */
static void advance_commit(struct call *call)
{
	const json_t *now = json_at(call->peer->plan, "restore");

	if (!call->restore) {
		auto_json json_t *earlier = marks_read(call->peer->uid);

		call->restore = json_incref(call->peer->restored ?: json_at(earlier, "restore"));
	}
	if (!call->restore && !take_restore(call))
		return;
	if (call->marked)
		answer(call, json_object(), -1);
	else if (!json_flag(call->restore, "once") || json_flag(now, "confirmed") ||
		 marks_has(call->peer->uid))
		mark(call);
	else if (json_text(now, "refusal"))
		refuse(call, json_text(now, "refusal"));
	else
		tell_restored(call->peer->uid, call->restore);
}

static void on_wake(void *ctx)
{
	struct call *call = ctx;

	if (call->busy || (call->peer && !call->peer->plan))
		return;
	if (call->peer) {
		(call->commit ? advance_commit : advance_restore)(call);
		return;
	}
	DL_DELETE(calls, call);
	json_decref(call->restore);
	timer_free(call->wake);
	free(call);
}

int restore_call(struct peer *peer, const struct message *message, struct error *err)
{
	auto_free struct call *call = malloc(sizeof(*call));

	if (!call)
		return error_oom(err);
	*call = (struct call){ .peer = peer,
			       .id = message->id,
			       .commit = text_equal(message->type, "commit"),
			       .wake = timer_new(on_wake, call) };
	if (!call->wake)
		return error_oom(err);
	DL_APPEND(calls, call);
	timer_start(take_ptr(&call)->wake, 0);
	return 0;
}

void restores_peer_changed(const struct peer *peer)
{
	struct call *call;

	DL_FOREACH(calls, call) {
		if (call->peer == peer)
			timer_start(call->wake, 0);
	}
}

void restores_peer_gone(const struct peer *peer)
{
	struct call *call;

	DL_FOREACH(calls, call) {
		if (call->peer != peer)
			continue;
		if (!call->commit) {
			fetch_cancel(call);
			call->busy = false;
		}
		call->peer = NULL;
		timer_start(call->wake, 0);
	}
}

/* Every plan comes again on each connection, and so does "restored". */
void restores_plan_came(const json_t *plan, bool attached)
{
	const char *uid = json_text(plan, "uid");
	auto_json json_t *earlier = NULL;
	const struct peer *peer = peer_find(uid);

	if (!json_at(plan, "restore"))
		return;
	if (peer)
		restores_peer_changed(peer);
	if (marks_has(uid)) {
		earlier = marks_read(uid);
		tell_restored(uid, json_at(earlier, "restore"));
	} else if (!attached && json_at(plan, "restore", "id") && !json_at(plan, "refusal")) {
		fetch_start(plan, NULL, NULL);
	}
}

bool restore_brings_memory(const json_t *plan)
{
	return json_at(plan, "restore") && !json_flag(plan, "restore", "disksOnly") &&
	       !marks_has(json_text(plan, "uid"));
}
