/* The loop never blocks, so pings and cancellations are served while workers do the calls. */
#include "cli/mcp/server.h"

#include "cli/mcp/protocol.h"
#include "cli/mcp/worker.h"
#include "cli/outlet.h"
#include "lib/clock.h"

#include <signal.h>
#include <sys/signalfd.h>

#define MAX_CALLS 16
#define MAX_BATCH 64
#define READ_SIZE (64 << 10)
#define MAX_UNSENT (4 << 20)
#define TICK_MS 1000
#define PROGRESS_PERIOD_MS 5000
/* For a cancelled call to remove what it has half made. */
#define UNDO_MS 15000

struct call {
	struct worker *worker; /* NULL if the slot is free */
	json_t *value;	       /* which the request points into */
	struct rpc_message request;
	json_t *batch; /* the responses so far, if it came in one */
	int64_t began_ms, reported_ms, cancelled_ms;
};

struct server {
	const struct profile *profile;
	int input, output, signals;
	struct rpc_lines lines;
	struct buf unsent;
	struct call calls[MAX_CALLS];
	bool input_ended, stopping, created;
};

/* ---- Responses ---- */

static void send_message(struct server *server, json_t *message)
{
	auto_json json_t *own = message;

	if (json_append_to(&server->unsent, own) == 0)
		buf_append(&server->unsent, span_from("\n"));
}

static void respond(struct server *server, json_t *batch, json_t *response)
{
	if (batch)
		json_array_append_new(batch, response);
	else
		send_message(server, response);
}

/* A batch, which only 2025-03-26 has, is answered as a whole. It takes the reference. */
static void release_batch(struct server *server, json_t *batch)
{
	auto_json json_t *own = batch;

	for (size_t i = 0; i < MAX_CALLS; i++)
		if (server->calls[i].batch == batch)
			return;
	if (json_array_size(batch) > 0)
		send_message(server, take_ptr(&own));
}

/* ---- Calls ---- */

static struct call *find_call(struct server *server, const json_t *id)
{
	for (struct call *call = server->calls; call < server->calls + MAX_CALLS; call++)
		if (call->worker && !call->cancelled_ms && json_equal(call->request.id, id))
			return call;
	return NULL;
}

static int start_call(struct server *server, json_t *value, const struct rpc_message *request,
		      const struct tool *tool, json_t *batch, struct error *err)
{
	const int private_fds[] = { server->input, server->output, server->signals, -1 };
	struct call *call = server->calls;
	int64_t now_ms = clock_monotonic_ms();
	struct worker *worker;
	int r;

	while (call->worker)
		if (++call == server->calls + MAX_CALLS)
			return error_msg(err, EAGAIN, "%d calls are running: wait for one",
					 MAX_CALLS);
	r = worker_start(server->profile, tool, json_at(request->params, "arguments"), private_fds,
			 &worker, err);
	if (r < 0)
		return r;
	*call = (struct call){
		worker, json_incref(value), *request, json_incref(batch), now_ms, now_ms, 0
	};
	server->created |= tool->effect == TOOL_CREATES;
	return 0;
}

static void cancel_call(struct call *call)
{
	if (!call || !call->worker || call->cancelled_ms)
		return;
	call->cancelled_ms = clock_monotonic_ms();
	worker_cancel(call->worker);
}

static void end_call(struct server *server, struct call *call)
{
	json_t *batch = call->batch;

	if (!call->cancelled_ms)
		respond(server, batch,
			protocol_response(&call->request, worker_result(call->worker)));
	worker_free(call->worker);
	json_decref(call->value);
	*call = (struct call){ 0 };
	if (batch)
		release_batch(server, batch);
}

/* Some clients give up on a call that reports nothing for a minute. */
static void tend_call(struct server *server, struct call *call, bool readable)
{
	json_t *token = json_at(call->request.params, "_meta", "progressToken");
	int64_t now_ms = clock_monotonic_ms();

	if ((readable && worker_read(call->worker)) ||
	    (call->cancelled_ms && now_ms - call->cancelled_ms > UNDO_MS)) {
		end_call(server, call);
	} else if ((json_is_string(token) || json_is_integer(token)) && !call->cancelled_ms &&
		   now_ms - call->reported_ms >= PROGRESS_PERIOD_MS) {
		call->reported_ms = now_ms;
		send_message(server,
			     json_pack("{ss ss s{sO sI}}", "jsonrpc", "2.0", "method",
				       "notifications/progress", "params", "progressToken", token,
				       "progress", (json_int_t)(now_ms - call->began_ms) / 1000));
	}
}

/* ---- Requests ---- */

static void on_message(struct server *server, json_t *value, json_t *batch)
{
	const struct tool *tool = NULL;
	struct rpc_message message;
	json_t *response;
	struct error err;

	if (rpc_read(value, &message, &err) < 0) {
		response = rpc_error(message.id, RPC_INVALID_REQUEST, err.message, NULL);
	} else if (!message.method || !message.id) {
		if (text_equal(message.method, "notifications/cancelled"))
			cancel_call(find_call(server, json_at(message.params, "requestId")));
		return;
	} else if (find_call(server, message.id)) {
		response = rpc_error(message.id, RPC_INVALID_REQUEST, "that id is in use", NULL);
	} else {
		response = protocol_answer(server->profile, &message, &tool);
	}
	if (tool && start_call(server, value, &message, tool, batch, &err) < 0)
		response = protocol_response(&message, tool_failure(err.message));
	if (response)
		respond(server, batch, response);
}

static void on_line(struct server *server, struct span line)
{
	auto_json json_t *value = NULL;
	json_t *batch, *member;
	struct error err;
	size_t i;

	if (rpc_parse(line, &value, &err) < 0) {
		send_message(server, rpc_error(NULL, RPC_PARSE_ERROR, err.message, NULL));
	} else if (json_array_size(value) > MAX_BATCH) {
		send_message(server,
			     rpc_error(NULL, RPC_INVALID_REQUEST, "the batch is too long", NULL));
	} else if (json_array_size(value) > 0 && (batch = json_array())) {
		json_array_foreach(value, i, member)
			on_message(server, member, batch);
		release_batch(server, batch);
	} else {
		on_message(server, value, NULL);
	}
}

static int read_input(struct server *server, struct error *err)
{
	uint8_t *room = buf_reserve(&server->lines.input, READ_SIZE);
	ssize_t n = room ? read(server->input, room, READ_SIZE) : -1;
	struct span line;
	int r;

	if (n < 0)
		return errno == EAGAIN ? 0 : error_set(err, errno, "read standard input");
	server->input_ended = n == 0;
	if (server->input_ended)
		room[n++] = '\n';
	buf_commit(&server->lines.input, n);
	while ((r = rpc_next_line(&server->lines, &line)) != 0) {
		if (r > 0) {
			on_line(server, line);
			continue;
		}
		error_msg(err, r, "a line may have %d MiB: send less at a time",
			  RPC_MAX_LINE >> 20);
		send_message(server, rpc_error(NULL, RPC_INVALID_REQUEST, err->message, NULL));
	}
	return 0;
}

/* ---- The loop ---- */

static void stop(struct server *server)
{
	server->stopping = server->input_ended = true;
	for (size_t i = 0; i < MAX_CALLS; i++)
		cancel_call(&server->calls[i]);
}

static void write_output(struct server *server)
{
	struct span rest = buf_span(&server->unsent);

	if (outlet_write(server->output, &rest) < 0)
		stop(server);
	buf_consume(&server->unsent, server->unsent.len - (server->stopping ? 0 : rest.len));
}

static bool is_idle(const struct server *server)
{
	for (size_t i = 0; i < MAX_CALLS; i++)
		if (server->calls[i].worker)
			return false;
	return server->unsent.len == 0;
}

static int turn(struct server *server, struct error *err)
{
	enum {
		INPUT = MAX_CALLS,
		OUTPUT,
		SIGNALS
	};
	bool reads = !server->input_ended && server->unsent.len < MAX_UNSENT;
	struct pollfd fds[] = {
		[INPUT] = { reads ? server->input : -1, POLLIN, 0 },
		[OUTPUT] = { server->stopping ? -1 : server->output,
			     server->unsent.len > 0 ? POLLOUT : 0, 0 },
		[SIGNALS] = { server->stopping ? -1 : server->signals, POLLIN, 0 },
	};
	int r = 0;

	for (size_t i = 0; i < MAX_CALLS; i++) {
		const struct worker *worker = server->calls[i].worker;

		fds[i] = (struct pollfd){ worker ? worker_fd(worker) : -1, POLLIN, 0 };
	}
	if (poll(fds, ARRAY_SIZE(fds), is_idle(server) ? -1 : TICK_MS) < 0 && errno != EINTR)
		return error_set(err, errno, "wait for the client");
	if (fds[SIGNALS].revents || fds[OUTPUT].revents & (POLLERR | POLLHUP))
		stop(server);
	for (size_t i = 0; i < MAX_CALLS; i++)
		if (server->calls[i].worker)
			tend_call(server, &server->calls[i], fds[i].revents);
	if (fds[INPUT].revents && !server->stopping)
		r = read_input(server, err);
	write_output(server);
	return r;
}

/* They stay blocked, so that the caller can tidy up in peace. */
static int catch_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

int mcp_serve(const struct profile *profile, int input, int output, bool *ret_created,
	      struct error *err)
{
	auto_close int signals = catch_signals();
	struct server server = { profile, input, output, .signals = signals };
	int r = signals < 0 ? error_set(err, errno, "catch signals") : 0;

	while (r == 0 && !(server.input_ended && is_idle(&server)))
		r = turn(&server, err);
	stop(&server);
	for (size_t i = 0; i < MAX_CALLS; i++)
		if (server.calls[i].worker)
			end_call(&server, &server.calls[i]);
	buf_done(&server.lines.input);
	buf_done(&server.unsent);
	*ret_created = server.created;
	return r;
}
