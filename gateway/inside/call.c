#include "gateway/inside/call.h"

#include "gateway/inside/answers.h"
#include "gateway/inside/asks.h"
#include "gateway/inside/envelope.h"
#include "gateway/steps.h"
#include "lib/text.h"

/* The Connect protocol allows ten digits. */
#define MAX_TIMEOUT_MS 9999999999

/* The call may be gone if all went well, so this reads it only after a failure. */
static void settle(struct call *call, int r, const struct error *err)
{
	if (r < 0)
		request_fail(call->request, err);
}

static void feed(struct call *call)
{
	struct error err;

	if (call->kind->feed)
		settle(call, call->kind->feed(call, &err), &err);
}

static void on_opened(void *ctx)
{
	struct call *call = ctx;

	call->is_open = true;
}

static void on_message(void *ctx, const char *type, json_t *message)
{
	struct call *call = ctx;
	struct error err;

	if (call->kind->message)
		settle(call, call->kind->message(call, type, message, &err), &err);
}

static void on_output(void *ctx, enum session_kind kind, struct span bytes)
{
	struct call *call = ctx;
	struct error err;

	if (call->kind->output && bytes.len > 0)
		settle(call, call->kind->output(call, kind, bytes, &err), &err);
}

static void on_room(void *ctx)
{
	feed(ctx);
}

static void on_ended(void *ctx, json_t *done, const struct error *failure)
{
	struct call *call = ctx;
	auto_json json_t *message = json_incref(done);
	struct error err = failure ? *failure : (struct error){ 0 };
	int r;

	line_free(take_ptr(&call->line));
	if (!failure) {
		r = call->kind->done(call, message, &err);
	} else {
		r = call->kind->failed ? call->kind->failed(call, &err) : negative_errno(err.code);
		/* Until the line is open, a failure is the gateway's or the node's. */
		if (r < 0 && call->is_open)
			err.code = answer_code(err.code);
	}
	settle(call, r, &err);
}

static const struct line_handler line_handler = {
	.opened = on_opened,
	.message = on_message,
	.data = on_output,
	.drained = on_room,
	.ended = on_ended,
};

static void on_body(struct request *request, struct span bytes)
{
	struct call *call = request->state;

	if (call->kind->feed && buf_append(&call->body, bytes) < 0)
		request_refuse(request, ENOMEM, "out of memory");
	else
		feed(call);
}

static void on_complete(struct request *request)
{
	struct call *call = request->state;

	call->body_is_complete = true;
	feed(call);
}

static void on_drained(struct request *request)
{
	struct call *call = request->state;

	if (call->line)
		line_hold(call->line, false);
}

static void on_gone(struct request *request)
{
	request_refuse(request, ECANCELED, "the client has gone");
}

static const struct request_handler request_handler = {
	.data = on_body,
	.complete = on_complete,
	.drained = on_drained,
	.gone = on_gone,
};

static void on_deadline(struct request *request)
{
	request_refuse(request, ETIMEDOUT, "the call has reached its timeout");
}

static void call_done(void *state)
{
	struct call *call = state;

	if (call->kind->release)
		call->kind->release(call);
	line_free(call->line);
	json_decref(call->user);
	buf_done(&call->body);
}

static int start_deadline(struct call *call, struct error *err)
{
	struct span timeout = request_header(call->request, "Connect-Timeout-Ms");

	if (timeout.len > 0 && text_to_uint(timeout, MAX_TIMEOUT_MS, &call->timeout_ms) < 0)
		return error_msg(err, EINVAL, "Connect-Timeout-Ms must have at most ten digits");
	return call->timeout_ms ? step_after(call->request, call->timeout_ms, on_deadline, err) : 0;
}

static int find_user(struct call *call, struct error *err)
{
	json_t *named = json_at(call->request->query, "username");

	if (json_string_length(named) == 0)
		return asks_user(request_header(call->request, "Authorization"), &call->user, err);
	call->user = json_incref(named);
	return 0;
}

int call_start(struct request *request, const struct call_kind *kind, struct error *err)
{
	struct call *call = request_keep(request, kind->size ?: sizeof(*call), call_done);
	int r;

	if (!call)
		return error_oom(err);
	call->kind = kind;
	call->request = request;
	r = find_user(call, err) ?: start_deadline(call, err);
	if (r == 0)
		request_stream(request, &request_handler);
	return r;
}

int call_open(struct call *call, const char *operation, json_t *fields, struct error *err)
{
	if (!fields || (call->user && json_object_set(fields, "user", call->user) < 0))
		return error_oom(err);
	call->is_open = false;
	return line_open_session(call->request, operation, json_copy(fields), &line_handler, call,
				 &call->line, err);
}

void call_write(struct call *call, struct span bytes)
{
	request_write(call->request, bytes);
	if (call->line && request_is_full(call->request))
		line_hold(call->line, true);
}

int call_write_message(struct call *call, json_t *message, struct error *err)
{
	auto_json json_t *owned = message;
	auto_buf struct buf envelope = { 0 };

	if (!owned)
		return call_nonsense(err);
	if (envelope_append(&envelope, owned) < 0)
		return error_oom(err);
	if (!request_has_begun(call->request)) {
		request_add_text(call->request, "Content-Type", ENVELOPE_MEDIA_TYPE);
		request_begin(call->request, 200, LENGTH_UNKNOWN);
	}
	call_write(call, buf_span(&envelope));
	return 0;
}

int call_end_stream(struct call *call, struct error *err)
{
	auto_buf struct buf envelope = { 0 };

	if (envelope_append_end(&envelope, NULL) < 0)
		return error_oom(err);
	request_write(call->request, buf_span(&envelope));
	request_finish(call->request);
	return 0;
}
