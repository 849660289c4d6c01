#include "agent/session/follow.h"

#include "agent/session/command.h"
#include "agent/session/heap.h"
#include "lib/text.h"

#include <signal.h>

struct follow {
	struct follower follower;
	struct buf input; /* what the command has yet to take */
	bool bound;
	bool input_ended, closes; /* the command's input, once that has all gone in */
};

static void follow_free(void *ctx)
{
	struct follow *follow = ctx;

	if (follow->bound && follow->follower.command)
		command_signal(follow->follower.command, SIGKILL, false, NULL);
	command_leave(&follow->follower);
	buf_done(&follow->input);
	free(follow);
}

static struct follow *follow_new(struct client *client, const struct operation *operation)
{
	struct follow *follow = calloc(1, sizeof(*follow));

	if (follow) {
		follow->follower.client = client;
		client_continue(client, operation, follow);
	}
	return follow;
}

static int send_signal(struct command *command, const json_t *fields, struct error *err)
{
	uint64_t signal = 0;
	int r = request_number(fields, "signal", NSIG - 1, &signal, err);

	return r < 0 ? r : command_signal(command, (int)signal, json_flag(fields, "group"), err);
}

/* ---- Input ---- */

static int queue_input(struct follow *follow, struct span bytes, struct error *err)
{
	int r = follow->input.len + bytes.len > heap_allow(SIZE_MAX) ? heap_check(err) : 0;

	if (r < 0)
		return r;
	follow->input_ended |= bytes.len == 0;
	return buf_append(&follow->input, bytes) < 0 ? error_oom(err) : 1;
}

/* As command_write(). */
static ssize_t pass_input(struct follow *follow)
{
	struct command *command = follow->follower.command;
	ssize_t n = command ? command_write(command, buf_span(&follow->input)) : -EPIPE;

	buf_consume(&follow->input, n < 0 ? follow->input.len : (size_t)n);
	if (follow->input.len > 0)
		return n;
	buf_done(&follow->input);
	if (command && follow->input_ended && follow->closes) {
		follow->closes = false;
		command_close_input(command);
	}
	return n;
}

/* ---- start and attach ---- */

static int take_as_listener(void *ctx, const struct session_frame *frame, struct error *err)
{
	struct follow *follow = ctx;
	struct command *command = follow->follower.command;
	const char *type = json_text(frame->message, "type");

	if (frame->kind == SESSION_DATA) {
		if (follow->input.len + frame->bytes.len > SESSION_INPUT_WINDOW)
			return error_msg(err, EPROTO, "more than %d KiB of input is outstanding",
					 SESSION_INPUT_WINDOW >> 10);
		return queue_input(follow, frame->bytes, err);
	}
	if (!command || !command_has_started(command))
		return 0;
	if (text_equal(type, "signal"))
		return send_signal(command, frame->message, err) ?: 1;
	/* A client's window may change whether or not the command has a terminal. */
	if (text_equal(type, "resize") && command_resize(command, frame->message, err) == -EINVAL)
		return -EINVAL;
	return 1;
}

static int advance_listener(void *ctx, struct error *err)
{
	struct follow *follow = ctx;
	struct command *command = follow->follower.command;
	struct client *client = follow->follower.client;
	size_t before = follow->input.len;

	if (!command)
		return error_msg(err, ESRCH, "the command's container is gone");
	/* Input waits too for a client that does not read, or `taken` would pile up. */
	if (!command_has_started(command) || client_room(client) == 0)
		return 0;
	command_offer_room(command);
	pass_input(follow);
	if (follow->input.len < before)
		client_say(client, "taken",
			   json_pack("{si}", "bytes", (int)(before - follow->input.len)));
	return 0;
}

static int listen_to(int (*get)(const struct request *, struct command **, struct error *),
		     bool bound, struct client *client, const struct request *request,
		     struct error *err)
{
	static const struct operation operation = { take_as_listener, advance_listener,
						    follow_free };
	struct follow *follow = follow_new(client, &operation);
	struct command *command = NULL;
	int r = follow ? get(request, &command, err) : error_oom(err);

	if (r != 0)
		return r;
	follow->bound = bound;
	follow->closes = follow->follower.listens = true;
	command_follow(command, &follow->follower);
	return 0;
}

int follow_start(struct client *client, const struct request *request, struct error *err)
{
	return listen_to(command_start, json_flag(request->fields, "bound"), client, request, err);
}

int follow_attach(struct client *client, const struct request *request, struct error *err)
{
	return listen_to(command_find, false, client, request, err);
}

/* ---- input ---- */

static int advance_feeder(void *ctx, struct error *err)
{
	struct follow *follow = ctx;
	size_t before = follow->input.len;

	if (pass_input(follow) < 0 && before > 0)
		return error_msg(err, EPIPE, "the command's standard input is closed");
	if (follow->input_ended && follow->input.len == 0)
		client_done(follow->follower.client, json_object());
	else if (follow->input.len < before)
		client_wake(follow->follower.client); /* for a frame that had no room */
	return 0;
}

static int take_as_feeder(void *ctx, const struct session_frame *frame, struct error *err)
{
	struct follow *follow = ctx;

	if (frame->kind != SESSION_DATA || follow->input_ended)
		return 1;
	if (follow->input.len >= heap_allow(SESSION_INPUT_WINDOW))
		return 0;
	return queue_input(follow, frame->bytes, err);
}

int follow_input(struct client *client, const struct request *request, struct error *err)
{
	static const struct operation operation = { take_as_feeder, advance_feeder, follow_free };
	struct follow *follow = follow_new(client, &operation);
	struct command *command = NULL;
	int r = follow ? command_find(request, &command, err) : error_oom(err);

	if (r != 0)
		return r;
	follow->closes = json_flag(request->fields, "close");
	command_follow(command, &follow->follower);
	return 0;
}

/* ---- commands ---- */

struct listing {
	struct client *client;
	const struct container *container;
	uint64_t cursor;
};

static int advance_listing(void *ctx, UNUSED struct error *err)
{
	struct listing *listing = ctx;

	while (client_room(listing->client) > 0) {
		json_t *fields = commands_describe(listing->container, &listing->cursor);

		if (!fields) {
			client_done(listing->client, json_object());
			break;
		}
		client_say(listing->client, "command", fields);
	}
	return 0;
}

int follow_list(struct client *client, const struct request *request, struct error *err)
{
	static const struct operation operation = { NULL, advance_listing, free };
	struct listing *listing = malloc(sizeof(*listing));

	if (!listing)
		return error_oom(err);
	*listing = (struct listing){ .client = client, .container = request->container };
	client_continue(client, &operation, listing);
	return 0;
}

/* ---- signal and resize ---- */

static int act(int (*action)(struct command *, const json_t *, struct error *),
	       struct client *client, const struct request *request, struct error *err)
{
	struct command *command = NULL;
	int r = command_find(request, &command, err) ?: action(command, request->fields, err);

	if (r == 0)
		client_done(client, json_object());
	return r;
}

int follow_signal(struct client *client, const struct request *request, struct error *err)
{
	return act(send_signal, client, request, err);
}

int follow_resize(struct client *client, const struct request *request, struct error *err)
{
	return act(command_resize, client, request, err);
}
