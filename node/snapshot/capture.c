#include "node/snapshot/capture.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/text.h"
#include "node/snapshot/lane.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/task.h"
#include "node/store.h"

#include <sys/param.h>
#include <utlist.h>

#define COPY_DEADLINE_MS (20 * 60 * 1000)
#define ROOM_RETRY_MS 200
#define MIN_ROOM (16 << 20)

struct capture {
	char id[SHELF_ID_SIZE];
	json_t *order;
	enum {
		WAITING,
		COPYING,
		SEALING,
		ENDED
	} stage;
	struct peer *peer;
	struct turn turn;
	struct timer *wake, *deadline;
	struct error doom; /* why it is to fail at the next chance */
	char *draft;
	int hold;
	int64_t promised; /* of the disk's room */
	bool short_of_room;
	int64_t taken_at_ms, began_ms;
	struct task *seal;
	capture_done_fn *fn;
	void *ctx;
	struct capture *prev, *next;
};

/* A final capture keeps its turn while it is uploaded, so that no VM waits its turn stopped. */
static struct lane ordinary = { .width = 2 }, finals = { .width = 4 };
static struct capture *captures;

static bool is_final(const struct capture *capture)
{
	return json_flag(capture->order, "final");
}

static void end(struct capture *capture, json_t *result, const struct error *failure)
{
	if (capture->peer)
		channel_cancel(capture->peer->channel, capture);
	capture->stage = ENDED;
	capture->promised = 0;
	close_fd(&capture->hold);
	timer_stop(capture->wake);
	timer_stop(capture->deadline);
	capture->fn(capture->ctx, result, failure);
}

static void on_sealed(void *ctx, json_t *result, const struct error *failure)
{
	end(ctx, result, failure);
}

static int seal(struct capture *capture, const json_t *reply, struct error *err)
{
	const json_t *order = capture->order;
	json_t *head =
		json_pack("{ss sO sO* sI sI sI ss* sO* sb}", "id", capture->id, "namespace",
			  json_at(order, "namespace"), "name", json_at(order, "name"), "takenAt",
			  (json_int_t)capture->taken_at_ms, "pauseMs",
			  (json_int_t)json_number_value(json_at(reply, "pauseMs")), "captureMs",
			  (json_int_t)(clock_monotonic_ms() - capture->began_ms), "cpu",
			  snapshot_settings.cpu, "about", json_at(order, "about"), "final",
			  is_final(capture));

	capture->stage = SEALING;
	timer_stop(capture->deadline);
	return task_start("seal",
			  json_pack("{ss ss so sO* sb}", "id", capture->id, "draft", capture->draft,
				    "head", head, "maxBytes", json_at(order, "maxBytes"), "unsent",
				    is_final(capture) && settings_have_bucket() &&
					    !json_flag(order, "mayStayLocal")),
			  on_sealed, capture, &capture->seal, err);
}

static void on_copied(void *ctx, struct message *reply, const struct error *failure)
{
	struct capture *capture = ctx;
	struct error err;

	if (capture->doom.code)
		err = capture->doom;
	else if (failure && capture->short_of_room)
		error_msg(&err, failure->code, "%s (the node's disk had room for only %lld MiB)",
			  failure->message, (long long)(capture->promised >> 20));
	else if (failure)
		err = *failure;
	else if (seal(capture, reply->body, &err) == 0)
		return;
	end(capture, NULL, &err);
}

static int copy(struct capture *capture, int64_t max_bytes, struct error *err)
{
	struct peer *peer = capture->peer;
	int r;

	capture->taken_at_ms = clock_wall_ms();
	capture->began_ms = clock_monotonic_ms();
	capture->draft = text_format("%s/%s.%lld" STORE_DRAFT_SUFFIX, snapshot_settings.snapshots,
				     capture->id, (long long)capture->taken_at_ms);
	if (!capture->draft)
		return error_oom(err);
	if (mkdir(capture->draft, 0700) < 0)
		return error_set(err, errno, "create %s", capture->draft);
	if ((r = hold_directory(capture->draft, &capture->hold, err)) < 0)
		return r;
	r = channel_call(peer->channel, "capture",
			 json_pack("{ss ss sb sI}", "snapshot", capture->id, "directory",
				   capture->draft, "final", is_final(capture), "maxBytes",
				   (json_int_t)max_bytes),
			 NULL, 0, on_copied, capture);
	if (r < 0)
		return error_set(err, r, "ask the pod's shim");
	if (is_final(capture))
		memcpy(peer->held, capture->id, sizeof(peer->held));
	capture->stage = COPYING;
	timer_start(capture->deadline, COPY_DEADLINE_MS);
	return 0;
}

static int64_t capacity_of(const json_t *plan)
{
	int64_t bytes = (json_int(plan, "vm", "memoryMiB") + json_int(plan, "vm", "diskMiB")) << 20;
	const char *name;
	json_t *volume;

	json_object_foreach(json_at(plan, "volumes"), name, volume) {
		if (text_equal(json_text(volume, "kind"), "image"))
			bytes += json_int(volume, "sizeBytes");
	}
	return bytes;
}

/* Captures run side by side only while the disk has room for all at their largest. */
static int copy_if_there_is_room(struct capture *capture, struct error *err)
{
	const json_t *limit = json_at(capture->order, "maxBytes");
	int64_t allowed = limit ? json_integer_value(limit) : INT64_MAX;
	int64_t largest = MIN(allowed, capacity_of(capture->peer->plan));
	int64_t room = shelf_room(), promised = 0;
	const struct capture *other;

	DL_FOREACH(captures, other)
		promised += other->promised;
	if (allowed <= 0)
		return error_msg(err, EDQUOT, "the namespace has no room for another snapshot");
	if (promised > 0 && room - promised < largest) {
		timer_start(capture->wake, ROOM_RETRY_MS);
		return 0;
	}
	if (room < MIN_ROOM)
		return shelf_no_room(err);
	capture->short_of_room = room < largest;
	capture->promised = MIN(room, largest);
	return copy(capture, MIN(allowed, room - promised), err);
}

static int proceed(struct capture *capture, struct error *err)
{
	const char *namespace = json_text(capture->order, "namespace");
	struct peer *peer = capture->peer ?: peer_find(json_text(capture->order, "pod"));

	/* Orders can come before the shims have dialled a restarted daemon. */
	if (!peer || !peer->plan) {
		if (!timer_running(capture->deadline))
			timer_start(capture->deadline, snapshot_settings.patience_ms);
		return 0;
	}
	timer_stop(capture->deadline);
	if (!text_equal(json_text(peer->plan, "namespace"), namespace))
		return error_msg(err, EPERM, "the pod is of another namespace");
	if (!capture->peer && (peer->capture || *peer->held))
		return 0;
	capture->peer = peer;
	peer->capture = capture;
	if (!lane_enter(is_final(capture) ? &finals : &ordinary, &capture->turn, namespace,
			capture->wake))
		return 0;
	return copy_if_there_is_room(capture, err);
}

static void on_wake(void *ctx)
{
	struct capture *capture = ctx;
	struct error err = capture->doom;

	if ((capture->stage == COPYING && !capture->peer) ||
	    (capture->stage == WAITING && (err.code || proceed(capture, &err) < 0)))
		end(capture, NULL, &err);
}

static void on_deadline(void *ctx)
{
	struct capture *capture = ctx;
	struct error why;

	if (capture->stage == WAITING)
		error_msg(&why, ESRCH, "the pod is not running on its node");
	else
		error_msg(&why, ETIMEDOUT, "the pod's shim was not done after %d minutes",
			  COPY_DEADLINE_MS / 60000);
	end(capture, NULL, &why);
}

struct capture *capture_start(const char *id, json_t *order, capture_done_fn *fn, void *ctx)
{
	struct capture *capture = malloc(sizeof(*capture));

	if (!capture)
		return NULL;
	*capture = (struct capture){ .order = json_incref(order),
				     .wake = timer_new(on_wake, capture),
				     .deadline = timer_new(on_deadline, capture),
				     .hold = -1,
				     .fn = fn,
				     .ctx = ctx };
	text_print(capture->id, sizeof(capture->id), "%s", id);
	DL_APPEND(captures, capture);
	if (!capture->wake || !capture->deadline) {
		capture_free(capture);
		return NULL;
	}
	timer_start(capture->wake, 0);
	return capture;
}

bool capture_has_begun(const struct capture *capture)
{
	return capture->stage != WAITING;
}

void capture_abandon(struct capture *capture)
{
	error_msg(&capture->doom, ECANCELED, "it was no longer wanted");
	if (capture->stage == SEALING)
		task_kill(capture->seal);
	timer_start(capture->wake, 0);
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	DL_DELETE(captures, capture);
	if (capture->peer) {
		capture->peer->capture = NULL;
		captures_peer_changed(capture->peer);
	}
	lane_leave(&capture->turn);
	timer_free(capture->wake);
	timer_free(capture->deadline);
	json_decref(capture->order);
	free(capture->draft);
	free(capture);
}

void captures_peer_changed(const struct peer *peer)
{
	struct capture *capture;

	DL_FOREACH(captures, capture) {
		if (text_equal(json_text(capture->order, "pod"), peer->uid))
			timer_start(capture->wake, 0);
	}
}

void captures_peer_gone(struct peer *peer)
{
	struct capture *capture = take_ptr(&peer->capture);

	captures_peer_changed(peer);
	if (!capture)
		return;
	channel_cancel(peer->channel, capture);
	capture->peer = NULL;
	if (capture->stage == WAITING)
		lane_leave(&capture->turn);
	else if (capture->stage == COPYING)
		error_msg(&capture->doom, ECONNRESET, "the pod's shim went away");
}
