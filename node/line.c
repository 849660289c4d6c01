/*
 * Each direction stops reading while the other side is full. Neither end's last bytes are lost: a
 * shim that no longer reads is still read to its end, and the gateway's connection is only closed
 * after the gateway's own close, since a reset would take along what it has yet to read.
 */
#include "node/line.h"

#include "lib/loop.h"
#include "lib/session.h"
#include "lib/tcp.h"

#include <poll.h>
#include <sys/socket.h>

#define GREETING_MS (10 * 1000)
#define LINGER_MS (300 * 1000)
/* A paused stream does not see its end, so that is looked for. */
#define LOOK_MS 200
#define CHUNK_SIZE (64 * 1024)

enum stage {
	STAGE_GREETING,
	STAGE_WAITING, /* for the owner */
	STAGE_JOINED,
	STAGE_ENDING,
};

struct line {
	const struct line_handler *handler;
	void *ctx;
	enum stage stage;
	struct stream *gateway;
	struct timer *timer; /* the stage's deadline, or while it is joined, the next look */

	int shim;
	struct watch *watch;
	bool shim_is_full, shim_has_spoken;
	int64_t patience_ms;
	struct witness *witness;
	size_t heard; /* by it, of the bytes that the shim has yet to take */
};

static void leave_shim(struct line *line)
{
	watch_free(take_ptr(&line->watch));
	close_fd(&line->shim);
}

static void on_drained(void *ctx);

static void begin_ending(struct line *line)
{
	line->stage = STAGE_ENDING;
	leave_shim(line);
	stream_pause(line->gateway, false);
	timer_start(line->timer, LINGER_MS);
	if (stream_queued(line->gateway) == 0)
		on_drained(line);
}

static void say(struct line *line, const char *type, json_t *fields)
{
	auto_buf struct buf frame = { 0 };
	int r = session_append_message(&frame, type, fields);
	struct error why;

	if (r == 0) {
		stream_write(line->gateway, buf_span(&frame));
		return;
	}
	error_set(&why, r, "send \"%s\"", type);
	stream_fail(line->gateway, &why);
}

void line_answer(struct line *line, json_t *fields)
{
	say(line, "opened", json_object());
	say(line, "done", json_copy(fields));
	begin_ending(line);
}

void line_refuse(struct line *line, const struct error *why)
{
	say(line, "failed", session_failure_fields(why));
	begin_ending(line);
}

static void await_shim(struct line *line)
{
	watch_set(line->watch, (stream_queued(line->gateway) < CHUNK_SIZE ? WATCH_READ : 0) |
				       (line->shim_is_full ? WATCH_WRITE : 0));
}

static void read_shim(struct line *line)
{
	static const struct error silent = { EHOSTDOWN, "the sandbox has stopped" };
	static uint8_t chunk[CHUNK_SIZE];
	ssize_t n = read(line->shim, chunk, sizeof(chunk));

	if (n > 0) {
		line->shim_has_spoken = true;
		if (line->witness)
			witness_hear_agent(line->witness, SPAN(chunk, n));
		stream_write(line->gateway, SPAN(chunk, n));
	} else if (n < 0 && errno == EAGAIN) {
		return;
	} else if (line->shim_has_spoken) {
		begin_ending(line);
	} else {
		line_refuse(line, &silent);
	}
}

static void on_shim(void *ctx, unsigned events)
{
	struct line *line = ctx;

	if (events & WATCH_WRITE) {
		line->shim_is_full = false;
		timer_stop(line->timer);
		stream_pause(line->gateway, false);
	}
	if (events & WATCH_READ)
		read_shim(line);
	if (line->stage == STAGE_JOINED)
		await_shim(line);
}

static ssize_t write_shim(struct line *line, struct span bytes)
{
	ssize_t n = send(line->shim, bytes.ptr, bytes.len, MSG_NOSIGNAL);

	if (n >= 0)
		return n;
	if (errno != EAGAIN)
		return (ssize_t)bytes.len;
	line->shim_is_full = true;
	stream_pause(line->gateway, true);
	timer_start(line->timer, LOOK_MS);
	await_shim(line);
	return 0;
}

static ssize_t write_witnessed(struct line *line, struct span bytes)
{
	struct span unheard = bytes;
	struct error why;
	ssize_t n;

	span_take(&unheard, line->heard, NULL);
	if (witness_hear_client(line->witness, unheard, &why) == 0) {
		n = write_shim(line, bytes);
		line->heard = bytes.len - n;
		return n;
	}
	if (witness_is_between_frames(line->witness))
		line_refuse(line, &why);
	else
		begin_ending(line);
	return (ssize_t)bytes.len;
}

void line_join(struct line *line, int fd, unsigned patience_ms, struct witness *witness)
{
	struct error why;

	line->shim = fd;
	line->watch = watch_new(fd, on_shim, line);
	if (!line->watch) {
		error_oom(&why);
		line_refuse(line, &why);
		return;
	}
	line->stage = STAGE_JOINED;
	line->patience_ms = patience_ms;
	line->witness = witness;
	/* A port's bytes have no frames, so an ordinary close would pass for their end. */
	tcp_cut_on_close(stream_fd(line->gateway), true);
	await_shim(line);
}

static ssize_t read_greeting(struct line *line, struct span bytes)
{
	auto_frame struct session_frame frame = { 0 };
	struct error why;
	ssize_t len = session_decode(bytes, &frame, &why);

	if (len == 0)
		return 0;
	line->stage = STAGE_WAITING;
	timer_stop(line->timer);
	if (len < 0) {
		line_refuse(line, &why);
		return (ssize_t)bytes.len;
	}
	line->handler->greeted(line->ctx, frame.message);
	return len;
}

static ssize_t on_input(void *ctx, struct span bytes, UNUSED struct error *err)
{
	struct line *line = ctx;

	if (line->stage == STAGE_GREETING)
		return read_greeting(line, bytes);
	if (line->stage != STAGE_JOINED)
		return (ssize_t)bytes.len;
	return line->witness ? write_witnessed(line, bytes) : write_shim(line, bytes);
}

static void on_drained(void *ctx)
{
	struct line *line = ctx;

	if (line->stage == STAGE_JOINED) {
		await_shim(line);
	} else if (line->stage == STAGE_ENDING) {
		tcp_cut_on_close(stream_fd(line->gateway), false);
		shutdown(stream_fd(line->gateway), SHUT_WR);
	}
}

static void on_closed(void *ctx, const struct error *why)
{
	struct line *line = ctx;

	line->handler->closed(line->ctx, why);
}

static bool is_abandoned(struct line *line)
{
	struct pollfd probe = { .fd = stream_fd(line->gateway), .events = POLLRDHUP };

	if (poll(&probe, 1, 0) <= 0)
		return false;
	line->patience_ms -= LOOK_MS;
	return probe.revents & POLLHUP || line->patience_ms <= 0;
}

static void on_timer(void *ctx)
{
	static const struct error late = { ETIMEDOUT, "the peer took too long" };
	static const struct error gone = { ECONNRESET, "connection closed" };
	struct line *line = ctx;

	if (line->stage != STAGE_JOINED)
		on_closed(line, &late);
	else if (is_abandoned(line))
		on_closed(line, &gone);
	else
		timer_start(line->timer, LOOK_MS);
}

DEFINE_CLEANUP(struct line *, line_free)

struct line *line_new(int fd, SSL_CTX *tls, const struct line_handler *handler, void *ctx)
{
	static const struct stream_handler stream_handler = {
		.input = on_input,
		.closed = on_closed,
		.drained = on_drained,
		.max_input = SESSION_MAX_FRAME,
		.max_output = 2 * SESSION_MAX_FRAME,
	};
	auto_with(line_free) struct line *line = malloc(sizeof(*line));

	if (!line) {
		close(fd);
		return NULL;
	}
	*line = (struct line){ .handler = handler,
			       .ctx = ctx,
			       .gateway = stream_new(fd, &stream_handler, line),
			       .timer = timer_new(on_timer, line),
			       .shim = -1 };
	if (!line->gateway || !line->timer || tls_accept(line->gateway, tls, NULL) < 0)
		return NULL;
	timer_start(line->timer, GREETING_MS);
	return take_ptr(&line);
}

void line_free(struct line *line)
{
	if (!line)
		return;
	leave_shim(line);
	stream_free(line->gateway);
	timer_free(line->timer);
	free(line);
}
