/*
 * A browser cannot stop reading a WebSocket, so each direction has a window. The client reports
 * what it has `shown`, which keeps a flood from burying the answer to Ctrl-C. The agent reports
 * what it has `taken`, so that those reports never wait behind input.
 */
#include "gateway/console/terminal.h"

#include "gateway/console/socket.h"
#include "gateway/line.h"
#include "lib/loop.h"
#include "lib/text.h"

#define SUBPROTOCOL "sunaba.terminal.v1"
#define OUTPUT_WINDOW (256 << 10)
#define MAX_CELLS 1000
#define PING_MS 30000
/* Not a login shell, whose profile would replace the image's PATH. */
#define SHELL "if command -v bash >/dev/null; then exec bash; else exec sh; fi"

struct terminal {
	struct request *request;
	struct socket socket;
	struct line *line;
	struct timer *pinger;
	size_t untaken, unshown;
};

static void terminal_done(void *state)
{
	struct terminal *terminal = state;

	timer_free(terminal->pinger);
	line_free(terminal->line);
	socket_done(&terminal->socket);
}

/* Sends what the socket has, and stops or resumes each side by the state of the other. */
static void flush(struct terminal *terminal)
{
	struct request *request = terminal->request;
	struct buf *output = &terminal->socket.output;

	if (output->len > 0)
		request_write(request, buf_span(output));
	buf_done(output);
	if (!terminal->line)
		return;
	line_hold(terminal->line, request_is_full(request) || terminal->unshown >= OUTPUT_WINDOW);
	request_hold(request, request_is_full(request) || line_is_full(terminal->line));
}

/* Takes the message. */
static int tell(struct terminal *terminal, json_t *message)
{
	auto_json json_t *owned = message;
	auto_buf struct buf text = { 0 };

	if (!owned || json_append_to(&text, owned) < 0)
		return -ENOMEM;
	return socket_send(&terminal->socket, true, buf_span(&text));
}

/* Ends the request, and with its session the shell. Takes the last message. */
static void finish(struct terminal *terminal, json_t *message)
{
	tell(terminal, message);
	socket_close(&terminal->socket);
	flush(terminal);
	request_finish(terminal->request);
}

static void fail(struct terminal *terminal, const char *why)
{
	finish(terminal,
	       json_pack("{s:s, s:o}", "type", "failed", "message", session_text(span_from(why))));
}

static void carry_on(struct terminal *terminal, int r)
{
	if (r < 0)
		fail(terminal, errno_text(-r));
	else
		flush(terminal);
}

static json_t *size_of(json_int_t rows, json_int_t columns)
{
	if (rows < 1 || rows > MAX_CELLS || columns < 1 || columns > MAX_CELLS)
		return NULL;
	return json_pack("{s:I, s:I}", "rows", rows, "columns", columns);
}

static int bad_size(struct error *err)
{
	return error_msg(err, EINVAL, "rows and columns must be from 1 to %d", MAX_CELLS);
}

/* Neither peer can be believed to count right. */
static void acknowledge(size_t *outstanding, json_int_t bytes)
{
	if (bytes > 0)
		*outstanding -= (size_t)bytes < *outstanding ? (size_t)bytes : *outstanding;
}

/* ---- From the client ---- */

static int obey(struct terminal *terminal, struct span text, struct error *err)
{
	auto_json json_t *message = json_loadb((const char *)text.ptr ?: "", text.len, 0, NULL);
	const char *type = json_text(message, "type");

	if (!type)
		return error_msg(err, EINVAL, "a text message must be a JSON object with a type");
	if (text_equal(type, "shown")) {
		acknowledge(&terminal->unshown, json_int(message, "bytes"));
	} else if (text_equal(type, "resize")) {
		json_t *size = size_of(json_int(message, "rows"), json_int(message, "columns"));

		if (!size)
			return bad_size(err);
		line_send_message(terminal->line, "resize", size);
	}
	return 0;
}

static int on_client_message(void *ctx, bool is_text, struct span bytes, struct error *err)
{
	struct terminal *terminal = ctx;

	if (is_text)
		return obey(terminal, bytes, err);
	terminal->untaken += bytes.len;
	if (terminal->untaken > SESSION_INPUT_WINDOW)
		return error_msg(err, ENOBUFS, "more than %d bytes of input were not yet taken",
				 SESSION_INPUT_WINDOW);
	if (bytes.len > 0)
		line_send_data(terminal->line, bytes);
	return 0;
}

static void on_client_data(struct request *request, struct span bytes)
{
	struct terminal *terminal = request->state;
	struct error err;

	if (socket_feed(&terminal->socket, bytes, &err) < 0)
		fail(terminal, err.message);
	else
		flush(terminal);
}

static void on_client_drained(struct request *request)
{
	flush(request->state);
}

/* Load balancers cut a connection that is silent, and only a write finds a client that vanished. */
static void on_ping(void *ctx)
{
	struct terminal *terminal = ctx;

	timer_start(terminal->pinger, PING_MS);
	if (!request_is_full(terminal->request))
		carry_on(terminal, socket_ping(&terminal->socket));
}

/* ---- From the agent ---- */

static void on_agent_message(void *ctx, const char *type, json_t *message)
{
	struct terminal *terminal = ctx;
	size_t before = terminal->untaken;

	if (text_equal(type, "started")) {
		carry_on(terminal, tell(terminal, json_pack("{s:s}", "type", type)));
	} else if (text_equal(type, "taken")) {
		acknowledge(&terminal->untaken, json_int(message, "bytes"));
		carry_on(terminal,
			 tell(terminal, json_pack("{s:s, s:I}", "type", type, "bytes",
						  (json_int_t)(before - terminal->untaken))));
	}
}

static void on_agent_data(void *ctx, UNUSED enum session_kind kind, struct span bytes)
{
	struct terminal *terminal = ctx;

	terminal->unshown += bytes.len;
	carry_on(terminal, socket_send(&terminal->socket, false, bytes));
}

static void on_agent_drained(void *ctx)
{
	flush(ctx);
}

static void on_agent_ended(void *ctx, json_t *done, const struct error *failure)
{
	if (failure)
		fail(ctx, failure->message);
	else
		finish(ctx,
		       json_pack("{s:s, s:I}", "type", "done", "status", json_int(done, "status")));
}

static json_int_t cells(const struct request *request, const char *name, json_int_t otherwise)
{
	const char *text = json_text(request->query, name);
	uint64_t value;

	if (!text)
		return otherwise;
	return text_to_uint(span_from(text), MAX_CELLS, &value) < 0 ? 0 : (json_int_t)value;
}

static int start_shell(struct terminal *terminal, json_t *size, struct error *err)
{
	static const struct line_handler from_agent = { .message = on_agent_message,
							.data = on_agent_data,
							.drained = on_agent_drained,
							.ended = on_agent_ended };

	return line_open_session(terminal->request, "start",
				 json_pack("{s:[s, s, s], s:{s:s, s:s}, s:O, s:b}", "argv", "sh",
					   "-c", SHELL, "env", "TERM", "xterm-256color",
					   "COLORTERM", "truecolor", "terminal", size, "bound",
					   true),
				 &from_agent, terminal, &terminal->line, err);
}

/* RFC 6455, 4.2.2 */
static void refuse_version(struct request *request, const struct error *why)
{
	request_add_text(request, "Connection", "Upgrade");
	request_add_text(request, "Upgrade", "websocket");
	request_add_text(request, "Sec-WebSocket-Version", SOCKET_VERSION);
	request_reply(request, 426, json_pack("{s:i, s:s}", "code", 426, "message", why->message));
}

int terminal_serve(struct request *request, struct error *err)
{
	static const struct request_handler from_client = { .data = on_client_data,
							    .drained = on_client_drained,
							    .gone = request_finish };
	auto_json json_t *size = size_of(cells(request, "rows", 24), cells(request, "columns", 80));
	char accept[WEBSOCKET_ACCEPT_LEN + 1];
	struct terminal *terminal;
	struct error failure;
	int r = socket_accept(&request->head, SUBPROTOCOL, accept, err);

	if (r == -EPROTONOSUPPORT) {
		refuse_version(request, err);
		return 0;
	}
	if (r < 0)
		return r;
	if (!size)
		return bad_size(err);
	terminal = request_keep(request, sizeof(*terminal), terminal_done);
	if (!terminal)
		return error_oom(err);
	terminal->request = request;
	terminal->socket = (struct socket){ .message = on_client_message, .ctx = terminal };
	terminal->pinger = timer_new(on_ping, terminal);
	if (!terminal->pinger || socket_init(&terminal->socket) < 0)
		return error_oom(err);

	/* A page cannot read a refusal of its handshake, so what fails from here on is a message.
	 */
	request_add_text(request, "Connection", "Upgrade");
	request_add_text(request, "Upgrade", "websocket");
	request_add_text(request, "Sec-WebSocket-Accept", accept);
	request_add_text(request, "Sec-WebSocket-Protocol", SUBPROTOCOL);
	request_begin(request, 101, LENGTH_UNKNOWN);
	if (start_shell(terminal, size, &failure) < 0) {
		fail(terminal, failure.message);
		return 0;
	}
	timer_start(terminal->pinger, PING_MS);
	request_stream(request, &from_client);
	return 0;
}
