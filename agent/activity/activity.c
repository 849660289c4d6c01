/*
 * An idle guest has no timer here. The first event starts one, and from then on the sources are
 * read at its beat and not at each event, until they have been quiet for a while.
 */
#include "agent/activity/activity.h"

#include "agent/activity/places.h"
#include "agent/activity/queue.h"
#include "agent/activity/sources.h"
#include "agent/service.h"
#include "agent/waiters.h"
#include "lib/log.h"

#define BEAT_MS 100

static struct {
	struct timer *beat;
	struct waiter *waiters;
	bool wanted; /* by this pod's shim. Until then the events stay with the kernel. */
	bool armed;
	bool lacks_execs;
} activity;

static void arm(bool armed)
{
	activity.armed = armed;
	execs_arm(armed);
	changes_arm(armed);
}

static void answer(void)
{
	const Batch *batch = activity.waiters ? queue_batch() : NULL;

	if (batch)
		waiters_reply(&activity.waiters, batch);
}

static void on_news(UNUSED void *ctx, UNUSED unsigned events)
{
	arm(false);
	timer_start(activity.beat, BEAT_MS);
}

/* Starting to poll a perf event swallows its last wakeup, so one more beat follows the arming. */
static void on_beat(UNUSED void *ctx)
{
	bool busy = execs_collect();

	busy |= changes_collect();
	if (busy || !activity.armed) {
		arm(!busy);
		timer_start(activity.beat, BEAT_MS);
	}
	answer();
}

static void rest(void)
{
	activity.wanted = false;
	timer_stop(activity.beat);
	arm(false);
}

static int await_activity(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	const Sunaba__Agent__V1__AwaitActivityRequest *request = message;
	int r = waiters_add(&activity.waiters, call, err);

	if (r < 0)
		return r;
	queue_acknowledge(request->batch);
	if (!activity.wanted) {
		activity.wanted = true;
		execs_enable(true);
		changes_enable(true);
		timer_start(activity.beat, 0);
	}
	answer();
	return 0;
}

static int ignore_activity(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
			   UNUSED struct error *err)
{
	rest();
	execs_enable(false);
	execs_discard();
	changes_enable(false);
	queue_forget(true);
	waiters_reply(&activity.waiters, NULL);
	return reply_empty(call, 0);
}

const struct ttrpc_method activity_methods[] = {
	{ "AwaitActivity", await_activity },
	{ "IgnoreActivity", ignore_activity },
	{ 0 },
};

void activity_note_container(const char *id, int cgroup_fd)
{
	execs_note_container(id, cgroup_fd);
}

void activity_note_volume(const char *path)
{
	changes_note_volume(path);
	if (!activity.wanted)
		return;
	changes_enable(true);
	on_news(NULL, 0);
}

void activity_restore(bool is_fork)
{
	rest();
	queue_forget(is_fork);
	if (!is_fork)
		return;
	execs_discard();
	changes_discard();
}

void activity_reset(void)
{
	activity_restore(true);
	places_forget();
	/* The pod must still hear of a source that does not work. */
	if (activity.lacks_execs)
		queue_note_loss(SUBJECT_PROCESSES, 0);
	if (changes_have_failed())
		queue_note_loss(SUBJECT_FILES, 0);
}

int activity_setup(struct error *err)
{
	struct error why;

	activity.beat = timer_new(on_beat, NULL);
	if (!activity.beat)
		return error_oom(err);
	if (execs_setup(on_news, &why) < 0) {
		log_warning("processes are not reported: %s", why.message);
		activity.lacks_execs = true;
		queue_note_loss(SUBJECT_PROCESSES, 0);
	}
	changes_setup(on_news);
	return 0;
}
