#include "agent/session/client.h"

#include "agent/container.h"
#include "agent/session/heap.h"
#include "lib/loop.h"
#include "lib/ttrpc_wire.h"

#define MAX_CLIENTS 256
/* One chunk on its way to the shim, and the next. */
#define OUTPUT_AHEAD (2 * GUEST_CHUNK_SIZE)

struct client {
	struct request request;
	request_fn *begin;
	const struct operation *operation;
	void *ctx;

	struct process *process;
	struct buf input, *output;
	struct timer *turn;
	bool gone, ended;
};

static size_t n_clients;

static void client_free(struct client *client)
{
	if (client->operation)
		client->operation->free(client->ctx);
	json_decref(client->request.fields);
	message_free((void *)client->request.exec);
	buf_done(&client->input);
	timer_free(client->turn);
	free(client);
	n_clients--;
}
DEFINE_CLEANUP(struct client *, client_free)

void client_wake(struct client *client)
{
	timer_start(client->turn, 0);
}

void client_continue(struct client *client, const struct operation *operation, void *ctx)
{
	client->operation = operation;
	client->ctx = ctx;
}

/* ---- Output ---- */

size_t client_room(const struct client *client)
{
	size_t most = heap_allow(OUTPUT_AHEAD);

	return client->output->len < most ? most - client->output->len : 0;
}

void client_end(struct client *client)
{
	client->ended = true;
	client_wake(client);
}

void client_fail(struct client *client, const struct error *failure)
{
	if (!client->ended)
		session_append_message(client->output, "failed", session_failure_fields(failure));
	client_end(client);
}

static void note_appended(struct client *client, int result)
{
	struct error err;

	if (result < 0) {
		error_set(&err, result, "send the answer");
		client_fail(client, &err);
	}
	client_wake(client);
}

void client_say(struct client *client, const char *type, json_t *fields)
{
	if (client->ended)
		json_decref(fields);
	else
		note_appended(client, session_append_message(client->output, type, fields));
}

void client_send(struct client *client, enum session_kind kind, struct span bytes)
{
	if (!client->ended)
		note_appended(client, session_append_data(client->output, kind, bytes));
}

void client_relay(struct client *client, struct span frames)
{
	if (!client->ended)
		note_appended(client, buf_append(client->output, frames));
}

void client_done(struct client *client, json_t *fields)
{
	client_say(client, "done", fields);
	client_end(client);
}

/* ---- A turn ---- */

static int take_frame(struct client *client, const struct session_frame *frame, struct error *err)
{
	const struct operation *operation = client->operation;

	if (operation)
		return operation->take ? operation->take(client->ctx, frame, err) : 1;
	if (!frame->message)
		return error_msg(err, EPROTO, "a session must begin with a request");
	client->request.fields = json_incref(frame->message);
	return client->begin(client, &client->request, err) ?: 1;
}

/* Returns 1 if the operation has left a frame for later. */
static int take_frames(struct client *client, struct error *err)
{
	while (!client->ended) {
		auto_frame struct session_frame frame = { 0 };
		ssize_t len = heap_decode(buf_span(&client->input), &frame, err);
		int r;

		if (len <= 0)
			return (int)len;
		r = take_frame(client, &frame, err);
		if (r <= 0)
			return r ?: 1;
		buf_consume(&client->input, len);
	}
	return 0;
}

static void take_turn(void *ctx)
{
	struct client *client = ctx;
	struct process *process = client->process;
	struct error err;
	int stalled = client->gone ? 0 : take_frames(client, &err);

	if (stalled < 0 || (client->operation && !client->ended && !client->gone &&
			    client->operation->advance(client->ctx, &err) < 0))
		client_fail(client, &err);
	if (client->input.len == 0)
		buf_done(&client->input);
	/* The end of the input comes behind the rest, so only a backlog is worth holding it for. */
	if (!stalled || client->input.len < SESSION_MAX_DATA || client->ended)
		streams_accept_input(process_streams(process));
	if (client->ended || client->gone) {
		client_free(client);
		process_end(process, EXIT_SUCCESS);
	} else {
		streams_flush(process_streams(process));
	}
}

/* ---- The exec ---- */

static void on_input(void *ctx, struct span bytes)
{
	struct client *client = ctx;
	struct error err;

	client->gone |= bytes.len == 0;
	/* A small request may be the one that frees memory. */
	if (client->input.len + bytes.len > heap_allow(SIZE_MAX) && heap_check(&err) < 0)
		client_fail(client, &err);
	else if (buf_append(&client->input, bytes) < 0 && error_oom(&err))
		client_fail(client, &err);
	client_wake(client);
}

static void on_output_taken(void *ctx)
{
	struct client *client = ctx;

	if (client->operation)
		client_wake(client);
}

static void on_stopped(void *ctx)
{
	client_free(ctx);
}

int client_open(struct container *container, const char *exec_id, const Grpc__Process *exec,
		request_fn *begin, struct error *err)
{
	static const struct streams_server server = { on_input, on_output_taken };
	auto_with(client_free) struct client *client = calloc(1, sizeof(*client));
	auto_buf struct buf packed = { 0 };
	struct error refusal;
	int r;

	if (!client)
		return error_oom(err);
	n_clients++;
	client->begin = begin;
	client->request.container = container;
	client->turn = timer_new(take_turn, client);
	if (message_pack(&packed, exec) == 0)
		client->request.exec = message_unpack(exec->base.descriptor, buf_span(&packed));
	if (!client->turn || !client->request.exec)
		return error_oom(err);
	r = process_serve(container_cgroup(container), exec_id, on_stopped, client,
			  &client->process, err);
	if (r < 0)
		return r;
	streams_serve(process_streams(client->process), &server, client);
	client->output = streams_output(process_streams(client->process));
	/* As a frame, since a failure of the exec would lose its code on the way. */
	if (n_clients > MAX_CLIENTS) {
		error_msg(&refusal, EAGAIN, "the sandbox has %d sessions already", MAX_CLIENTS);
		client_fail(client, &refusal);
	}
	take_ptr(&client);
	return 0;
}
