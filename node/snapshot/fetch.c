#include "node/snapshot/fetch.h"

#include "lib/hold.h"
#include "lib/log.h"
#include "lib/text.h"
#include "node/snapshot/fit.h"
#include "node/snapshot/lane.h"
#include "node/snapshot/orders.h"
#include "node/snapshot/task.h"
#include "node/snapshot/verified.h"

#include <utlist.h>

/* After so many jobs that did not serve a waiter, it is told to ask again. */
#define MAX_JOBS 3

struct waiter {
	json_t *wish;
	unsigned jobs;
	fetch_fn *fn;
	void *ctx;
	struct waiter *prev, *next;
};

/* There is one for each id, so two jobs never write to the same place. */
struct fetch {
	char id[SHELF_ID_SIZE];
	struct waiter *waiters;
	json_t *wish; /* of the job that runs */
	struct task *task;
	struct turn turn;
	struct timer *wake;
	struct fetch *prev, *next;
};

/* A dead bucket does not hold up the snapshots that are here. */
static struct lane checks = { .width = 4 }, downloads = { .width = 4 };
static struct fetch *fetches;

/* Returns 1 once it has called back with the snapshot, and 0 if that takes a job. */
static int serve(const struct waiter *waiter, struct error *err)
{
	const char *id = json_text(waiter->wish, "id");
	struct path path = shelf_path(id, SHELF_STORED), root;
	struct fetched fetched = { path.text, -1, -1 };
	const json_t *summary;
	int r;

	if (orders_is_deleting(id, json_text(waiter->wish, "namespace")))
		return error_msg(err, ENOENT, "it is being deleted");
	summary = verified_hold(id, &fetched.hold);
	if (!summary)
		return 0;
	root = shelf_runtime_path(json_text(summary, "runtime"));
	r = fit_check(summary, waiter->wish, err);
	if (r == -EBADMSG) /* the bucket may have the right one */
		r = 0;
	else if (r == 0)
		r = json_flag(waiter->wish, "disksOnly") ||
		    hold_directory(root.text, &fetched.runtime_hold, NULL) == 0;
	if (r > 0 && waiter->fn)
		waiter->fn(waiter->ctx, &fetched, NULL);
	close_fd(&fetched.hold);
	close_fd(&fetched.runtime_hold);
	return r;
}

static void refuse(const struct waiter *waiter, const struct error *why)
{
	if (waiter->fn)
		waiter->fn(waiter->ctx, NULL, why);
}

static bool settle(const struct waiter *waiter)
{
	struct error err;
	int r = serve(waiter, &err);

	if (r < 0)
		refuse(waiter, &err);
	return r != 0;
}

static void waiter_free(struct fetch *fetch, struct waiter *waiter)
{
	DL_DELETE(fetch->waiters, waiter);
	json_decref(waiter->wish);
	free(waiter);
}

/* Returns whether the job that has just ended was the waiter's last. */
static bool conclude(struct waiter *waiter, const json_t *wish, const struct error *failure)
{
	struct error err;

	if (!json_equal(waiter->wish, wish))
		return settle(waiter);
	if (!failure && settle(waiter))
		return true;
	if (failure && failure->code == TASK_UNFINISHED)
		return false;
	if ((!failure || failure->code == TASK_DIED) && ++waiter->jobs < MAX_JOBS)
		return false;
	error_msg(&err, EAGAIN, "its files keep changing");
	refuse(waiter, failure ?: &err);
	return true;
}

static void on_job_done(void *ctx, json_t *result, const struct error *failure)
{
	struct fetch *fetch = ctx;
	auto_json json_t *wish = take_ptr(&fetch->wish);
	struct waiter *waiter, *next;

	fetch->task = NULL;
	lane_leave(&fetch->turn);
	if (failure) {
		log_warning("fetch snapshot %s: %s", fetch->id, failure->message);
	} else {
		verified_remember(fetch->id, result);
		orders_recheck();
	}
	DL_FOREACH_SAFE(fetch->waiters, waiter, next) {
		if (conclude(waiter, wish, failure))
			waiter_free(fetch, waiter);
	}
	timer_start(fetch->wake, 0);
}

static void on_wake(void *ctx)
{
	struct fetch *fetch = ctx;
	struct error err;

	if (fetch->task)
		return;
	if (!fetch->waiters) {
		DL_DELETE(fetches, fetch);
		lane_leave(&fetch->turn);
		timer_free(fetch->wake);
		free(fetch);
		return;
	}
	if (!lane_enter(shelf_has(fetch->id) ? &checks : &downloads, &fetch->turn,
			json_text(fetch->waiters->wish, "namespace"), fetch->wake))
		return;
	fetch->wish = json_incref(fetch->waiters->wish);
	if (task_start("fetch", json_incref(fetch->wish), on_job_done, fetch, &fetch->task, &err) <
	    0)
		on_job_done(fetch, NULL, &err);
}

static struct fetch *find_or_add(const char *id)
{
	struct fetch *fetch;

	DL_FOREACH(fetches, fetch) {
		if (text_equal(fetch->id, id))
			return fetch;
	}
	fetch = calloc(1, sizeof(*fetch));
	if (!fetch || !(fetch->wake = timer_new(on_wake, fetch))) {
		free(fetch);
		return NULL;
	}
	text_print(fetch->id, sizeof(fetch->id), "%s", id);
	DL_APPEND(fetches, fetch);
	return fetch;
}

static int enqueue(const struct waiter *model, struct error *err)
{
	struct fetch *fetch = find_or_add(json_text(model->wish, "id"));
	struct waiter *waiter;

	if (!fetch)
		return error_oom(err);
	timer_start(fetch->wake, 0);
	DL_FOREACH(fetch->waiters, waiter) {
		if (!model->fn && !waiter->fn && json_equal(waiter->wish, model->wish))
			return 0;
	}
	waiter = malloc(sizeof(*waiter));
	if (!waiter)
		return error_oom(err);
	*waiter = *model;
	json_incref(waiter->wish);
	DL_APPEND(fetch->waiters, waiter);
	return 0;
}

void fetch_start(const json_t *plan, fetch_fn *fn, void *ctx)
{
	const json_t *restore = json_at(plan, "restore");
	auto_json json_t *wish = json_pack(
		"{ss ss ss sb sb}", "id", json_text(restore, "id"), "namespace",
		json_text(plan, "namespace"), "digest", json_text(restore, "digest"), "disksOnly",
		json_flag(restore, "disksOnly"), "once", json_flag(restore, "once"));
	struct waiter waiter = { .wish = wish, .fn = fn, .ctx = ctx };
	struct error err;

	if (!shelf_is_id(json_text(wish, "id")) ||
	    !shelf_is_namespace(json_text(wish, "namespace")))
		error_msg(&err, EINVAL, "the plan has a malformed id or namespace, or no digest");
	else if (settle(&waiter) || enqueue(&waiter, &err) == 0)
		return;
	refuse(&waiter, &err);
}

void fetch_cancel(const void *ctx)
{
	struct waiter *waiter, *next;
	struct fetch *fetch;

	DL_FOREACH(fetches, fetch) {
		DL_FOREACH_SAFE(fetch->waiters, waiter, next) {
			if (waiter->ctx == ctx)
				waiter_free(fetch, waiter);
		}
	}
}
