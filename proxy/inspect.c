/*
 * The stage that speaks HTTP/1.1 to both sides, one exchange at a time. Pipelined requests wait in
 * the guest's input.
 *
 * A request's head stays in that input until there is a verified upstream to send it to, and is
 * judged again then. So the rules and the credential that count are those of the moment it leaves.
 * Where a signature covers the body, the head is set aside while the body is read.
 */
#include "lib/text.h"
#include "proxy/refusal.h"
#include "proxy/rewrite.h"
#include "proxy/transfer.h"
#include "proxy/trust.h"
#include "proxy/verdict.h"

struct inspection {
	enum {
		IDLE,
		READING_HEAD,
		HOLDING_BODY,
		REACHING_UPSTREAM,
		AWAITING_RESPONSE,
		FORWARDING_RESPONSE,
		RELAYING_FRAMES
	} phase;
	struct exchange exchange;
	struct transfer upload, download;
	struct frames from_guest, from_origin;
	struct buf head; /* once it is set aside */
	bool guest_is_1_0;
	bool states_length;  /* the response, as the guest gets it */
	bool close_guest;    /* after this exchange */
	bool close_upstream; /* likewise */
	bool head_has_left;  /* it has been offered to the socket, and cannot be taken back */
	bool may_be_stale;   /* the upstream has served before, and has said nothing this time */
};

static bool asks_for_head(const struct exchange *exchange)
{
	return span_equal(exchange->request.method, span_from("HEAD"));
}

static enum step next_exchange(struct connection *connection)
{
	struct inspection *inspection = connection->state;

	if (inspection->close_guest)
		return connection_finish(connection);
	exchange_done(&inspection->exchange, connection);
	buf_done(&inspection->head);
	inspection->phase = IDLE;
	inspection->head_has_left = false;
	connection_set_deadline(connection, CONNECTION_IDLE_MS);
	return STEP_AGAIN;
}

/* Answers in the upstream's place. */
static enum step respond(struct connection *connection, unsigned status, const char *reason)
{
	struct inspection *inspection = connection->state;
	struct buf *out = &connection->guest->out;
	struct refusal refusal;

	exchange_record(&inspection->exchange, connection, status, reason);
	if (inspection->phase >= REACHING_UPSTREAM)
		connection_drop_upstream(connection);
	refusal_make(&refusal, status, reason);
	if (rewrite_response(&refusal.response, false, inspection->close_guest, out) < 0 ||
	    (!asks_for_head(&inspection->exchange) && buf_append(out, refusal.body) < 0))
		return STEP_RESET;
	return next_exchange(connection);
}

/* Ends the connection over a failure, with a response if none has begun. */
static enum step give_up(struct connection *connection, unsigned status, const char *reason)
{
	struct inspection *inspection = connection->state;

	inspection->close_guest = true;
	if (inspection->phase != FORWARDING_RESPONSE)
		return respond(connection, status, reason);
	/* The guest must not take it for the end. Where framing cannot show the cut, TCP does. */
	if (inspection->download.chunked || inspection->states_length)
		return connection_finish(connection);
	return STEP_RESET;
}

static enum step blame_guest(struct connection *connection, const struct error *err)
{
	struct inspection *inspection = connection->state;

	/* The upstream may act on a head alone, so a bad body must not pass it off as denied. */
	if (!inspection->head_has_left)
		exchange_deny(&inspection->exchange);
	return give_up(connection, refusal_status(err), err->message);
}

static enum step blame_upstream(struct connection *connection, struct error *err)
{
	error_prefix(err, "the response of %s", connection->host);
	return give_up(connection, 502, err->message);
}

static int start_tls(struct connection *connection, struct error *err)
{
	struct wire *upstream = connection->upstream;
	SSL *ssl;
	int r = trust_expect(connection->attachment->proxy->upstream_tls, connection->host, &ssl,
			     err);

	upstream->in.secret = upstream->out.secret = true;
	return r < 0 ? r : wire_start_tls(upstream, ssl, err);
}

/* Returns 1 once the upstream can be sent to, and 0 while that may yet happen. */
static int check_upstream(struct connection *connection, struct error *err)
{
	struct wire *upstream = connection->upstream;

	if (connection->dial_failure.code) {
		*err = connection->dial_failure;
		return -err->code;
	}
	if (upstream && upstream->broken)
		return error_msg(err, EPROTO, "the connection to %s failed: %s", connection->host,
				 upstream->why.message);
	if (upstream && !upstream->handshaking && (upstream->ssl || !connection->guest->ssl))
		return 1;
	if (connection->expired)
		return error_msg(err, ETIMEDOUT, "the host %s did not answer in time",
				 connection->host);
	return 0;
}

static enum step send_request(struct connection *connection, const struct http_request *request)
{
	struct inspection *inspection = connection->state;

	inspection->upload =
		(struct transfer){ .body = http_body_start(&request->message),
				   .chunked = request->message.framing == HTTP_CHUNKED };
	if (rewrite_request(request, &connection->upstream->out) < 0)
		return STEP_RESET;
	inspection->may_be_stale = inspection->phase != REACHING_UPSTREAM;
	inspection->phase = AWAITING_RESPONSE;
	connection_set_deadline(connection, 0);
	return STEP_AGAIN;
}

static enum step begin_holding(struct connection *connection, const struct http_request *request,
			       size_t len)
{
	static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
	struct inspection *inspection = connection->state;
	struct wire *guest = connection->guest;

	if (buf_append(&inspection->head, SPAN(buf_span(&guest->in).ptr, len)) < 0)
		return STEP_RESET;
	if (!request->message.is_1_0 &&
	    http_has_field(&request->message.fields, HTTP_NAMES("expect")) &&
	    buf_append(&guest->out, span_from(go_on)) < 0)
		return STEP_RESET;
	inspection->upload.body = http_body_start(&request->message);
	buf_consume(&guest->in, len);
	inspection->phase = HOLDING_BODY;
	connection_set_deadline(connection, CONNECTION_IDLE_MS);
	return STEP_AGAIN;
}

/* Takes a complete head as far as it can go now. */
static enum step take_request(struct connection *connection, struct http_request *request,
			      size_t len)
{
	struct inspection *inspection = connection->state;
	struct exchange *exchange = &inspection->exchange;
	struct error err;
	unsigned status;

	status = exchange_judge(exchange, connection, request, &err);
	if (status == 0 && exchange->needs_body && !inspection->head.len)
		return begin_holding(connection, request, len);
	if (status == 0 && inspection->phase != REACHING_UPSTREAM &&
	    (!connection->upstream || !text_equal(connection->host, exchange->host))) {
		text_print(connection->host, sizeof(connection->host), "%s", exchange->host);
		connection_dial(connection, true);
		inspection->phase = REACHING_UPSTREAM;
		return STEP_AGAIN;
	}
	if (status == 0 && check_upstream(connection, &err) < 0) {
		status = err.code == EACCES ? 403 : 502;
		if (status == 403)
			exchange_deny(exchange);
	}
	if (status == 0)
		status = exchange_send(exchange, connection, connection->upstream_address, request,
				       &err);

	if (!inspection->head.len)
		buf_consume(&connection->guest->in, len);
	inspection->guest_is_1_0 = request->message.is_1_0;
	inspection->close_guest = request->message.close || (status && exchange->has_body);
	return status ? respond(connection, status, err.message)
		      : send_request(connection, request);
}

static enum step read_request(struct connection *connection)
{
	struct inspection *inspection = connection->state;
	const struct buf *head = inspection->head.len ? &inspection->head : &connection->guest->in;
	struct http_request request;
	struct error err;
	ssize_t len = http_parse_request(buf_span(head), &request, &err);

	if (len > 0)
		return take_request(connection, &request, len);
	if (len < 0)
		return blame_guest(connection, &err);
	if (connection->guest->ended)
		return give_up(connection, 400, "the request ended within its header");
	if (connection->expired)
		return give_up(connection, 408, "the request's header took too long");
	return STEP_WAIT;
}

static enum step hold_body(struct connection *connection)
{
	struct inspection *inspection = connection->state;
	struct wire *guest = connection->guest;
	struct span rest = buf_span(&guest->in), data;
	struct http_fields trailers;
	unsigned status = 0;
	struct error err;
	int event;

	do {
		event = http_body_read(&inspection->upload.body, &rest, &data, &trailers, &err);
		if (event == HTTP_BODY_DATA)
			status = exchange_hold(&inspection->exchange, connection, data, &err);
	} while (event == HTTP_BODY_DATA && status == 0);
	if (status)
		return give_up(connection, status, err.message);
	if (event == HTTP_BODY_WAIT && (guest->ended || connection->expired))
		event = error_msg(&err, ECONNRESET, "the body was cut short");
	if (event < 0)
		return blame_guest(connection, &err);
	buf_consume(&guest->in, guest->in.len - rest.len);
	return event == HTTP_BODY_END ? read_request(connection) : STEP_WAIT;
}

static bool begins_with_empty_line(struct span bytes)
{
	return bytes.len >= 2 && memcmp(bytes.ptr, "\r\n", 2) == 0;
}

static enum step step_between(struct connection *connection)
{
	struct wire *guest = connection->guest, *upstream = connection->upstream;
	struct inspection *inspection = connection->state;

	/* Whatever an idle upstream sends could only pass for the next response. */
	if (upstream &&
	    (upstream->ended || upstream->shutting || upstream->broken || upstream->in.len > 0))
		connection_drop_upstream(connection);
	if (inspection->phase == READING_HEAD)
		return read_request(connection);
	if (inspection->phase == HOLDING_BODY)
		return hold_body(connection);

	/* Some clients put an empty line after a body (RFC 9112, 2.2). */
	while (begins_with_empty_line(buf_span(&guest->in)))
		buf_consume(&guest->in, 2);
	if (connection->expired || (guest->ended && guest->in.len < 2))
		return connection_finish(connection);
	if (guest->in.len < 2 || guest->out.len >= WIRE_WINDOW)
		return STEP_WAIT;
	inspection->phase = READING_HEAD;
	connection_set_deadline(connection, CONNECTION_SETUP_MS);
	return read_request(connection);
}

static enum step step_reaching(struct connection *connection)
{
	struct wire *upstream = connection->upstream;

	if (upstream && connection->guest->ssl && !upstream->ssl &&
	    start_tls(connection, &connection->dial_failure) == 0)
		return STEP_AGAIN;
	return check_upstream(connection, &(struct error){ 0 }) ? read_request(connection)
								: STEP_WAIT;
}

static void begin_response(struct connection *connection, const struct http_response *response)
{
	struct inspection *inspection = connection->state;
	struct exchange *exchange = &inspection->exchange;
	enum http_framing framing = response->message.framing;

	exchange_record(exchange, connection, response->status, NULL);
	inspection->download.chunked = !inspection->guest_is_1_0 &&
				       (framing == HTTP_CHUNKED || framing == HTTP_UNTIL_CLOSE);
	inspection->states_length = framing == HTTP_LENGTH;
	inspection->close_guest |= !inspection->upload.done;
	inspection->close_upstream =
		response->message.close || exchange_spoils_upstream(exchange, response->status);
	inspection->phase = FORWARDING_RESPONSE;
}

static enum step read_response(struct connection *connection)
{
	struct wire *guest = connection->guest, *upstream = connection->upstream;
	struct inspection *inspection = connection->state;
	struct exchange *exchange = &inspection->exchange;
	struct http_response response;
	struct error err;
	bool final;
	ssize_t len;

	inspection->may_be_stale &= upstream->in.len == 0;
	if (guest->out.len >= WIRE_WINDOW)
		return STEP_WAIT;
	len = http_parse_response(buf_span(&upstream->in), asks_for_head(exchange), &response,
				  &err);
	if (len == 0 && !upstream->ended)
		return STEP_WAIT;
	/* The request crossed the close of an idle connection. Clients know when to retry that. */
	if (len == 0 && inspection->may_be_stale)
		return connection_finish(connection);
	if (len == 0)
		error_msg(&err, ECONNRESET, "the connection ended before it was complete");
	if (len <= 0)
		return blame_upstream(connection, &err);
	inspection->download =
		(struct transfer){ .body = http_body_start(&response.message), .to_guest = true };
	if (exchange_response(exchange, &response, &err) < 0)
		return blame_upstream(connection, &err);

	final = response.status >= 200;
	if (response.status == 101) {
		exchange_record(exchange, connection, response.status, NULL);
		inspection->phase = RELAYING_FRAMES;
	}
	if (final)
		begin_response(connection, &response);
	if ((final || !inspection->guest_is_1_0) &&
	    rewrite_response(&response, inspection->download.chunked,
			     final && inspection->close_guest, &guest->out) < 0)
		return STEP_RESET;
	buf_consume(&upstream->in, len);
	return STEP_AGAIN;
}

static int forward(struct transfer *transfer, struct exchange *exchange, struct wire *from,
		   struct wire *to, bool *moved, struct error *err)
{
	size_t before = from->in.len;
	int r;

	r = transfer_move(transfer, exchange, &from->in, from->ended && !from->broken, &to->out,
			  WIRE_WINDOW, err);
	*moved |= from->in.len != before;
	/* A failure is no end, not even of a body that lasts until the close. */
	if (r == 0 && from->ended && from->broken && !transfer->done && to->out.len < WIRE_WINDOW)
		return error_msg(err, ECONNRESET, "the body was cut short");
	return r;
}

static int upload(struct connection *connection, bool *moved, struct error *err)
{
	struct inspection *inspection = connection->state;
	struct exchange *exchange = &inspection->exchange;
	struct buf *out = &connection->upstream->out;
	struct span held = buf_span(&exchange->body);

	if (!exchange->needs_body)
		return forward(&inspection->upload, exchange, connection->guest,
			       connection->upstream, moved, err);
	if (inspection->upload.done || out->len >= WIRE_WINDOW)
		return 0;
	if (held.len > WIRE_WINDOW)
		held.len = WIRE_WINDOW;
	if (buf_append(out, held) < 0)
		return error_oom(err);
	buf_consume(&exchange->body, held.len);
	inspection->upload.done = exchange->body.len == 0;
	*moved = true;
	return 0;
}

static enum step step_exchange(struct connection *connection)
{
	struct wire *guest = connection->guest, *upstream = connection->upstream;
	struct inspection *inspection = connection->state;
	struct exchange *exchange = &inspection->exchange;
	bool moved = false;
	struct error err;

	if (connection->expired)
		return STEP_RESET;
	if (upload(connection, &moved, &err) < 0)
		return blame_guest(connection, &err);
	if (guest->ended) {
		connection_set_deadline(connection, CONNECTION_IDLE_MS);
		if (inspection->upload.done && guest->in.len == 0)
			wire_shutdown(upstream);
	}

	if (inspection->phase == AWAITING_RESPONSE) {
		enum step step = read_response(connection);

		if (step == STEP_WAIT)
			return moved ? STEP_AGAIN : STEP_WAIT;
		/* The body goes on at once, so that it can leave in the same write as its head. */
		if (step != STEP_AGAIN || !connection->state ||
		    inspection->phase != FORWARDING_RESPONSE)
			return step;
		moved = true;
	}
	if (forward(&inspection->download, exchange, upstream, guest, &moved, &err) < 0)
		return blame_upstream(connection, &err);
	if (!inspection->download.done)
		return moved ? STEP_AGAIN : STEP_WAIT;
	if (inspection->close_upstream || upstream->out.len > 0)
		connection_drop_upstream(connection);
	return next_exchange(connection);
}

/* Returns 1 if anything moved. */
static int relay_frames(struct inspection *inspection, struct wire *from, struct wire *to,
			bool from_guest)
{
	struct exchange *exchange = &inspection->exchange;
	struct span rest = buf_span(&from->in);
	size_t before = rest.len;
	int r;

	if (to->out.len >= WIRE_WINDOW)
		return 0;
	if (from_guest) {
		r = websocket_from_guest(&inspection->from_guest, &rest, &to->out);
	} else if (exchange->guarded) {
		r = websocket_from_origin(&inspection->from_origin, &exchange->screen.mask, &rest,
					  &to->out);
	} else {
		r = buf_append(&to->out, rest);
		rest.len = 0;
	}
	buf_consume(&from->in, before - rest.len);
	return r < 0 ? r : rest.len != before;
}

static enum step step_frames(struct connection *connection)
{
	struct wire *guest = connection->guest, *upstream = connection->upstream;
	int up = relay_frames(connection->state, guest, upstream, true);
	int down = relay_frames(connection->state, upstream, guest, false);

	if (up < 0 || down < 0 || connection->expired)
		return STEP_RESET;
	if (guest->ended)
		connection_set_deadline(connection, CONNECTION_IDLE_MS);
	if (up || down)
		return STEP_AGAIN;
	/* Nothing moved although there was room, so all that is left is a piece of a header. */
	if (guest->ended && upstream->out.len < WIRE_WINDOW)
		wire_shutdown(upstream);
	if (upstream->ended && guest->out.len < WIRE_WINDOW)
		return connection_finish(connection);
	return STEP_WAIT;
}

static enum step step(struct connection *connection)
{
	struct inspection *inspection = connection->state;
	enum step result;

	if (connection->guest->broken)
		return STEP_RESET;
	if (inspection->phase == RELAYING_FRAMES)
		return step_frames(connection);
	if (inspection->phase >= AWAITING_RESPONSE) {
		inspection->head_has_left = true;
		return step_exchange(connection);
	}
	result = inspection->phase == REACHING_UPSTREAM ? step_reaching(connection)
							: step_between(connection);
	/* Likewise a request's body, which also lets a malformed one stop its head. */
	if (result != STEP_AGAIN || !connection->state || inspection->phase != AWAITING_RESPONSE)
		return result;
	result = step_exchange(connection);
	return result == STEP_WAIT ? STEP_AGAIN : result;
}

static int review(struct connection *connection, struct error *err)
{
	struct inspection *inspection = connection->state;

	return inspection->exchange.sent ? exchange_review(&inspection->exchange, connection, err)
					 : verdict_inspected(connection, err);
}

static void leave(struct connection *connection)
{
	struct inspection *inspection = connection->state;

	exchange_done(&inspection->exchange, connection);
	buf_done(&inspection->head);
	free(inspection);
}

enum step inspect_start(struct connection *connection)
{
	static const struct stage stage = { .step = step, .review = review, .leave = leave };
	struct inspection *inspection = calloc(1, sizeof(*inspection));

	if (!inspection)
		return STEP_RESET;
	connection_set_deadline(connection, CONNECTION_SETUP_MS);
	return connection_enter(connection, &stage, inspection);
}
