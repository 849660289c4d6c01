#include "cli/session/client.h"

#include "cli/interrupt.h"
#include "lib/clock.h"
#include "lib/utf8.h"

#define SILENCE_S 300
/* How late a signal is noticed that came just before a wait. */
#define WAIT_MS 500

struct session {
	struct remote *remote;
	struct buf current; /* the frame's bytes, which further input must not move */
	struct session_frame frame;
	int64_t active_ms;
	bool answered;
};

void session_free(struct session *session)
{
	if (!session)
		return;
	remote_free(session->remote);
	session_frame_done(&session->frame);
	buf_done(&session->current);
	free(session);
}

int session_check_text(const char *text, struct error *err)
{
	if (text && !utf8_is_valid(span_from(text)))
		return error_msg(err, EILSEQ, "\"%.100s\" is not UTF-8, and must be", text);
	return 0;
}

int session_tell(struct session *session, const char *type, json_t *fields, struct error *err)
{
	auto_buf struct buf frame = { .secret = true };
	int r = session_append_message(&frame, type, fields);

	if (r == -EMSGSIZE)
		return error_msg(err, E2BIG, "the request has over %d MiB: pass the rest in a file",
				 SESSION_MAX_MESSAGE >> 20);
	return r < 0 ? error_oom(err) : remote_send(session->remote, buf_span(&frame), err);
}

int session_open(const struct place *place, const char *type, json_t *fields, struct session **ret,
		 struct error *err)
{
	static const char *const argv[] = { SESSION_COMMAND, NULL };
	auto_with(session_free) struct session *session = calloc(1, sizeof(*session));
	auto_json json_t *request = fields;
	int r = session_check_text(place->user, err);

	if (r < 0)
		return r;
	if (!session || json_object_set_new(request, "version", json_integer(SESSION_VERSION)) ||
	    (place->user && json_object_set_new(request, "user", json_string(place->user))))
		return error_oom(err);
	r = remote_start_with_input(place->cluster, place->target, argv, &session->remote, err)
		    ?: session_tell(session, type, take_ptr(&request), err);
	if (r < 0)
		return r;
	session->active_ms = clock_monotonic_ms();
	*ret = take_ptr(&session);
	return 0;
}

struct remote *session_remote(struct session *session)
{
	return session->remote;
}

int session_queue(struct session *session, struct span bytes, struct error *err)
{
	auto_buf struct buf frames = { 0 };

	if (session_append_data(&frames, SESSION_DATA, bytes) < 0)
		return error_oom(err);
	session->active_ms = clock_monotonic_ms();
	return remote_send(session->remote, buf_span(&frames), err);
}

bool session_frame_is(const struct session_frame *frame, const char *type)
{
	return text_equal(json_text(frame->message, "type"), type);
}

static int too_old(struct error *err)
{
	return error_msg(err, ENOSYS,
			 "the pod is not Sunaba's, or its agent is too old for this: use "
			 "`kubectl exec`, or create the sandbox anew (a fork or a resumed "
			 "sandbox keeps its old agent)");
}

static int explain_end(struct session *session, struct error *err)
{
	struct error cause = { 0 };
	int r = remote_result(session->remote, &cause);

	if (r == -ENOEXEC && !session->answered && strstr(cause.message, SESSION_COMMAND))
		return too_old(err);
	if (r == -ENOEXEC)
		return error_msg(err, ECONNRESET, "%s", cause.message);
	return error_msg(err, ECONNRESET,
			 "the connection to the sandbox ended early: `sunaba ls` shows whether it "
			 "still runs");
}

static int explain_failure(const json_t *failure, struct error *err)
{
	int r = session_failure(failure, err);

	if (text_equal(json_text(failure, "code"), "ENOSYS"))
		return too_old(err);
	if (r == -EUSERS)
		return error_msg(err, r,
				 "%.400s: give --user a name from its /etc/passwd, or a number",
				 err->message);
	return r;
}

int session_take(struct session *session, const struct session_frame **ret, struct error *err)
{
	struct buf *input = remote_output(session->remote);
	struct session_frame *frame = &session->frame;
	ssize_t len;

	session_frame_done(frame);
	len = session_decode(buf_span(input), frame, err);
	if (len < 0)
		return error_wrap(err, (int)len, "the sandbox breaks the protocol");
	if (len == 0)
		return remote_has_ended(session->remote) ? explain_end(session, err) : 0;

	buf_consume(&session->current, session->current.len);
	if (buf_append(&session->current, frame->bytes) < 0)
		return error_oom(err);
	frame->bytes = buf_span(&session->current);
	buf_consume(input, len);
	session->answered = true;
	if (session_frame_is(frame, "failed"))
		return explain_failure(frame->message, err);
	*ret = frame;
	return 1;
}

/* ---- Waiting. Frames that the caller has no use for do not count as activity. ---- */

static int wait_once(struct session *session, struct error *err)
{
	if (interrupt_signal())
		return error_msg(err, EINTR, "interrupted");
	if (clock_monotonic_ms() - session->active_ms > SILENCE_S * 1000L)
		return error_msg(err, ETIMEDOUT, "the sandbox has done nothing for %d s: try again",
				 SILENCE_S);
	return remote_wait(session->remote, NULL, 0, WAIT_MS, err);
}

int session_next(struct session *session, const struct session_frame **ret, struct error *err)
{
	int r;

	while ((r = session_take(session, ret, err)) == 0)
		if ((r = wait_once(session, err)) < 0)
			break;
	return r < 0 ? r : 0;
}

int session_read(struct session *session, struct span *ret, struct error *err)
{
	const struct session_frame *frame = &session->frame;

	session->active_ms = clock_monotonic_ms();
	while (!session_frame_is(frame, "done")) {
		int r = session_next(session, &frame, err);

		if (r < 0)
			return r;
		if (frame->kind == SESSION_DATA && frame->bytes.len > 0) {
			*ret = frame->bytes;
			return 0;
		}
	}
	*ret = SPAN(NULL, 0);
	return 0;
}

/* While we send, the agent has nothing to say unless it has failed. */
static int check_peer(struct session *session, struct error *err)
{
	const struct session_frame *frame;
	int r;

	while ((r = session_take(session, &frame, err)) > 0)
		if (session_frame_is(frame, "done"))
			return error_msg(err, EPROTO, "the sandbox left before the end");
	return r;
}

int session_write(struct session *session, struct span bytes, struct error *err)
{
	int r = bytes.len > 0 ? session_queue(session, bytes, err) : 0;

	while (r == 0 && (r = check_peer(session, err)) == 0 && remote_is_full(session->remote))
		r = wait_once(session, err);
	return r;
}

static int await_done(struct session *session, json_t **ret, struct error *err)
{
	const struct session_frame *frame = &session->frame;
	int r;

	while ((r = session_next(session, &frame, err)) == 0 && !session_frame_is(frame, "done"))
		continue;
	if (r == 0 && ret)
		*ret = json_incref(frame->message);
	return r;
}

int session_finish(struct session *session, json_t **ret, struct error *err)
{
	return session_queue(session, SPAN(NULL, 0), err) ?: await_done(session, ret, err);
}

int session_call(const struct place *place, const char *type, json_t *fields, json_t **ret,
		 struct error *err)
{
	auto_with(session_free) struct session *session = NULL;

	return session_open(place, type, fields, &session, err) ?: await_done(session, ret, err);
}
