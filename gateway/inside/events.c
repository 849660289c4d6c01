/*
 * The calls that are answered with a stream of events: Start, Connect and WatchDir.
 *
 * A command outlives its stream, so that a client can come back to it through any replica. It ends
 * at the timeout of the call that started it, which the agent keeps.
 */
#include "gateway/inside/answers.h"
#include "gateway/inside/asks.h"
#include "gateway/inside/call.h"
#include "gateway/inside/envelope.h"
#include "gateway/inside/handlers.h"
#include "gateway/steps.h"
#include "lib/text.h"

#include <signal.h>
#include <sys/param.h>

#define SDK_SHELL "/bin/bash"
#define FALLBACK_SHELL "/bin/sh"
#define KEEPALIVE_SECONDS 50

struct events {
	struct call call;
	json_t *keepalive;
	json_t *start; /* the request of a command that is new */
	bool has_terminal;
};

static void release(struct call *call)
{
	struct events *events = (struct events *)call;

	json_decref(events->keepalive);
	json_decref(events->start);
}

static void keep_alive(struct request *request);

static int schedule_keepalive(struct request *request, struct error *err)
{
	uint64_t seconds = KEEPALIVE_SECONDS;

	text_to_uint(request_header(request, "Keepalive-Ping-Interval"), UINT32_MAX, &seconds);
	return step_after(request, MAX(seconds, 1) * 1000, keep_alive, err);
}

static void keep_alive(struct request *request)
{
	struct events *events = request->state;
	struct error err;
	int r = schedule_keepalive(request, &err);

	if (r == 0 && !request_is_full(request))
		r = call_write_message(&events->call, json_incref(events->keepalive), &err);
	if (r < 0)
		request_fail(request, &err);
}

/* Takes both messages. An SDK insists that the first event is the start, and that there is one. */
static int begin(struct events *events, json_t *start, json_t *keepalive, struct error *err)
{
	events->keepalive = keepalive;
	return call_write_message(&events->call, start, err)
		       ?: schedule_keepalive(events->call.request, err);
}

static int on_started(struct call *call, const char *type, json_t *message, struct error *err)
{
	struct events *events = (struct events *)call;

	if (!text_equal(type, "started") || request_has_begun(call->request))
		return 0;
	events->has_terminal = json_flag(message, "terminal");
	return begin(events, answer_started(message), json_pack("{s{s{}}}", "event", "keepalive"),
		     err);
}

static int on_output(struct call *call, enum session_kind kind, struct span bytes,
		     struct error *err)
{
	const char *channel = kind == SESSION_ERRORS ? "stderr" : "stdout";
	auto_buf struct buf envelope = { 0 };

	if (!request_has_begun(call->request))
		return call_nonsense(err);
	if (((struct events *)call)->has_terminal)
		channel = "pty";
	if (envelope_append_output(&envelope, channel, bytes) < 0)
		return error_oom(err);
	call_write(call, buf_span(&envelope));
	return 0;
}

static int on_exited(struct call *call, json_t *message, struct error *err)
{
	if (!request_has_begun(call->request))
		return call_nonsense(err);
	if (json_flag(message, "timedOut"))
		return error_msg(err, ETIMEDOUT, "the command was killed at its timeout");
	/* A container that stops takes its commands with it, and that is the news. */
	if (json_int(message, "signal") == SIGKILL && line_check(call->request, err) < 0)
		return negative_errno(err->code);
	return call_write_message(call, answer_exited(message), err) ?: call_end_stream(call, err);
}

/* The SDKs name bash whatever the image, and the options that they give it suit any shell. */
static int on_command_failed(struct call *call, struct error *err)
{
	json_t *start = ((struct events *)call)->start, *argv = json_at(start, "argv");

	if (!start || err->code != ENOENT || request_has_begun(call->request))
		return negative_errno(err->code);
	if (!text_equal(json_string_value(json_array_get(argv, 0)), SDK_SHELL)) {
		/* To an SDK, "not found" would mean the process. */
		err->code = EINVAL;
		return -EINVAL;
	}
	if (json_array_set_new(argv, 0, json_string(FALLBACK_SHELL)) < 0)
		return error_oom(err);
	return call_open(call, "start", start, err);
}

static const struct call_kind command_kind = {
	.size = sizeof(struct events),
	.release = release,
	.message = on_started,
	.output = on_output,
	.done = on_exited,
	.failed = on_command_failed,
};

int events_of_new_command(struct request *request, struct error *err)
{
	int r = call_start(request, &command_kind, err);
	struct events *events = request->state;

	if (r < 0)
		return r;
	events->start = json_object();
	if (events->call.timeout_ms &&
	    json_object_set_new(events->start, "timeoutMs",
				json_integer((json_int_t)events->call.timeout_ms)) < 0)
		return error_oom(err);
	return asks_start(request->body, events->start, err)
		       ?: call_open(&events->call, "start", events->start, err);
}

int events_of_running_command(struct request *request, struct error *err)
{
	auto_json json_t *fields = json_object();
	int r = asks_process(request->body, fields, err);

	r = r ?: call_start(request, &command_kind, err);
	return r ?: call_open(request->state, "attach", fields, err);
}

static int on_change(struct call *call, const char *type, json_t *message, struct error *err)
{
	bool has_begun = request_has_begun(call->request);

	if (text_equal(type, "watching") && !has_begun)
		return begin((struct events *)call, json_pack("{s{}}", "start"),
			     json_pack("{s{}}", "keepalive"), err);
	if (text_equal(type, "event") && has_begun)
		return call_write_message(
			call, json_pack("{so}", "filesystem", answer_change(message)), err);
	return 0;
}

static int on_watch_ended(struct call *call, UNUSED json_t *message, struct error *err)
{
	return request_has_begun(call->request) ? call_end_stream(call, err) : call_nonsense(err);
}

static const struct call_kind watch_kind = {
	.size = sizeof(struct events),
	.release = release,
	.message = on_change,
	.done = on_watch_ended,
};

int events_of_directory(struct request *request, struct error *err)
{
	auto_json json_t *fields = json_object();
	int r = asks_watch(request->body, fields, err);

	r = r ?: call_start(request, &watch_kind, err);
	return r ?: call_open(request->state, "watch", fields, err);
}
