#include "agent/session/client.h"

#include "agent/container.h"
#include "agent/session/heap.h"
#include "agent/session/splitter.h"
#include "lib/loop.h"
#include "lib/ttrpc_wire.h"

#include <sys/param.h>

#define MAX_CLIENTS 256
/* One chunk on its way to the shim, and the next. */
#define OUTPUT_AHEAD (2 * GUEST_CHUNK_SIZE)

struct client {
	struct request request;
	request_fn *begin;
	const struct operation *operation;
	void *ctx;

	struct process *process;
	struct splitter input;
	struct buf *output;
	struct timer *turn;
	bool ended;
};

static size_t n_clients;

static void client_free(struct client *client)
{
	if (client->operation)
		client->operation->free(client->ctx);
	json_decref(client->request.fields);
	message_free((void *)client->request.exec);
	splitter_done(&client->input);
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

void client_relay(struct client *client, struct span frame)
{
	if (!client->ended)
		note_appended(client, buf_append(client->output, frame));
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

static int take_piece(struct client *client, struct piece piece, struct error *err)
{
	auto_frame struct session_frame frame = { piece.kind, piece.bytes, NULL };
	ssize_t len = piece.kind == SESSION_MESSAGE ? heap_decode(piece.bytes, &frame, err) : 0;

	return len < 0 ? (int)len : take_frame(client, &frame, err);
}

/* What the operation leaves for later stays in the shim's call, which holds the rest back. */
static int take_input(struct client *client, struct span *chunk, struct error *err)
{
	struct piece piece;
	int r = 0;

	while (!client->ended && (r = splitter_peek(&client->input, chunk, &piece, err)) > 0 &&
	       (r = take_piece(client, piece, err)) > 0)
		splitter_drop(&client->input, chunk);
	if (r == 0 && chunk->len + client->input.gathered.len > heap_allow(SIZE_MAX))
		r = heap_check(err);
	return MIN(r, 0);
}

static void take_turn(void *ctx)
{
	struct client *client = ctx;
	struct process *process = client->process;
	struct streams *streams = process_streams(process);
	struct span chunk;
	bool gone = !streams_peek_input(streams, &chunk);
	size_t offered = chunk.len;
	struct error err;

	if (!gone && (take_input(client, &chunk, &err) < 0 ||
		      (client->operation && !client->ended &&
		       client->operation->advance(client->ctx, &err) < 0)))
		client_fail(client, &err);
	streams_take_input(streams, client->ended ? offered : offered - chunk.len);
	if (client->ended || gone) {
		client_free(client);
		process_end(process, EXIT_SUCCESS);
	} else {
		streams_flush(streams);
	}
}

/* ---- The exec ---- */

static void on_changed(void *ctx)
{
	client_wake(ctx);
}

static void on_stopped(void *ctx)
{
	client_free(ctx);
}

int client_open(struct container *container, const char *exec_id, const Grpc__Process *exec,
		request_fn *begin, struct error *err)
{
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
	streams_serve(process_streams(client->process), on_changed, client);
	client->output = streams_output(process_streams(client->process));
	/* As a frame, since a failure of the exec would lose its code on the way. */
	if (n_clients > MAX_CLIENTS) {
		error_msg(&refusal, EAGAIN, "the sandbox has %d sessions already", MAX_CLIENTS);
		client_fail(client, &refusal);
	}
	take_ptr(&client);
	return 0;
}
