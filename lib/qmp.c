#include "lib/qmp.h"

#include "lib/stream.h"

#include <utlist.h>

/* A guest that has taken QEMU over speaks here too. */
#define MAX_LINE (64 * 1024)

struct command {
	qmp_reply_fn *fn;
	void *ctx;
	struct command *prev, *next;
};

struct qmp {
	struct stream *stream;
	const struct qmp_handler *handler;
	void *ctx;
	struct command *unanswered; /* oldest first */
};

static void conclude(struct qmp *qmp, const char *name, const char *cause)
{
	auto_free struct command *command = qmp->unanswered;
	struct error refusal;

	DL_DELETE(qmp->unanswered, command);
	if (cause)
		error_msg(&refusal, EREMOTEIO, "QEMU refused %s: %s", name, cause);
	if (command->fn)
		command->fn(command->ctx, cause ? &refusal : NULL);
}

static ssize_t on_input(void *ctx, struct span bytes, struct error *err)
{
	struct qmp *qmp = ctx;
	auto_json json_t *message = NULL;
	const char *event, *command, *cause;
	struct span line;

	if (!span_take_until(&bytes, '\n', &line))
		return 0;
	message = json_loadb((const char *)line.ptr, line.len, 0, NULL);
	if (!message)
		return error_msg(err, EPROTO, "QEMU's monitor sent something other than JSON");

	event = json_text(message, "event");
	command = json_text(message, "id");
	cause = json_text(message, "error", "desc");
	/* It may send any number of these for one command, so later answers could not be matched.
	 */
	if (cause && !command)
		return error_msg(err, EPROTO, "QEMU could not read a command: %s", cause);
	if (event)
		qmp->handler->event(qmp->ctx, event, json_at(message, "data"));
	else if (command && qmp->unanswered)
		conclude(qmp, command, cause);
	return (ssize_t)line.len + 1;
}

static void on_closed(void *ctx, const struct error *why)
{
	struct qmp *qmp = ctx;

	qmp->handler->closed(qmp->ctx, why);
}

struct qmp *qmp_new(int fd, const struct qmp_handler *handler, void *ctx)
{
	static const struct stream_handler stream_handler = {
		.input = on_input,
		.closed = on_closed,
		.max_input = MAX_LINE,
		.max_output = 4 * MAX_LINE,
	};
	auto_free struct qmp *qmp = malloc(sizeof(*qmp));

	if (!qmp) {
		close(fd);
		return NULL;
	}
	*qmp = (struct qmp){ stream_new(fd, &stream_handler, qmp), handler, ctx, NULL };
	if (!qmp->stream)
		return NULL;
	qmp_execute(qmp, "qmp_capabilities", json_object(), -1);
	return take_ptr(&qmp);
}

void qmp_free(struct qmp *qmp)
{
	struct command *command, *next;

	if (!qmp)
		return;
	DL_FOREACH_SAFE(qmp->unanswered, command, next)
		free(command);
	stream_free(qmp->stream);
	free(qmp);
}

void qmp_call(struct qmp *qmp, const char *command, json_t *arguments, int fd, qmp_reply_fn *fn,
	      void *ctx)
{
	auto_json json_t *message =
		json_pack("{ss ss so}", "execute", command, "id", command, "arguments", arguments);
	auto_free struct command *sent = malloc(sizeof(*sent));
	auto_buf struct buf text = { 0 };
	struct error err;

	if (!message || !sent || json_append_to(&text, message) < 0) {
		error_oom(&err);
		stream_fail(qmp->stream, &err);
		return;
	}
	*sent = (struct command){ .fn = fn, .ctx = ctx };
	DL_APPEND(qmp->unanswered, sent);
	take_ptr(&sent);
	stream_write_fds(qmp->stream, buf_span(&text), &fd, fd >= 0);
}

static void on_executed(void *ctx, const struct error *failure)
{
	struct qmp *qmp = ctx;

	if (failure)
		qmp->handler->refused(qmp->ctx, failure);
}

void qmp_execute(struct qmp *qmp, const char *command, json_t *arguments, int fd)
{
	qmp_call(qmp, command, arguments, fd, on_executed, qmp);
}

void qmp_cancel(struct qmp *qmp, const void *ctx)
{
	struct command *command;

	DL_FOREACH(qmp->unanswered, command) {
		if (command->ctx == ctx)
			command->fn = NULL;
	}
}

bool qmp_busy(const struct qmp *qmp)
{
	return qmp->unanswered;
}
