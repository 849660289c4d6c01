#include "gateway/exchange.h"
#include "gateway/status.h"
#include "gateway/url.h"
#include "lib/log.h"
#include "lib/metrics.h"
#include "lib/text.h"

#include <inttypes.h>
#include <time.h>
#include <utlist.h>

#define FULL (256 << 10)
/* A body that nobody wants is skipped if it is no larger, and otherwise ends the connection. */
#define MAX_SKIPPED (64 << 10)

METRIC_COUNTER(answers, "sunaba_gateway_requests_total", "Requests that the gateway has answered.",
	       "method", "route", "code");

/* ---- From beginning to end ---- */

static void say_farewell(void *ctx)
{
	struct exchange *exchange = ctx;
	const struct request_handler *handler = take_ptr(&exchange->handler);

	if (handler && handler->gone)
		handler->gone(&exchange->request);
}

struct exchange *exchange_new(struct gateway *gateway)
{
	auto_free struct exchange *exchange = calloc(1, sizeof(*exchange));

	if (!exchange || !(exchange->farewell = timer_new(say_farewell, exchange)))
		return NULL;
	exchange->request.gateway = gateway;
	exchange->request.address = exchange->address;
	exchange->head.secret = true;
	server_count_exchanges(gateway->server, 1);
	return take_ptr(&exchange);
}

int exchange_read_head(struct exchange *exchange, struct span head, struct error *err)
{
	struct request *request = &exchange->request;
	struct span query;
	ssize_t len;

	if (buf_append(&exchange->head, head) < 0)
		return error_oom(err);
	len = http_parse_request(buf_span(&exchange->head), &request->head, err);
	if (len < 0)
		return (int)len;
	request->method = text_format("%.*s", SPAN_ARG(request->head.method));
	request->path = text_format("%.*s", SPAN_ARG(request->head.path));
	if (!request->method || !request->path)
		return error_oom(err);

	/* A preview's query is the guest's business, so it is the router that refuses a bad one. */
	query = request->head.query;
	span_take(&query, 1, NULL);
	request->query = url_parse_query(query);
	exchange->closes = request->head.message.close || request->head.message.is_1_0;
	exchange->expects_continue = http_has_body(&request->head.message) &&
				     !request->head.message.is_1_0 && /* RFC 9110, 10.1.1 */
				     http_equal(request_header(request, "expect"), "100-continue");
	return 0;
}

void exchange_orphan(struct exchange *exchange)
{
	exchange->connection = NULL;
	exchange->stream = NULL;
	timer_start(exchange->farewell, 0);
}

static void release(struct exchange *exchange)
{
	struct connection *connection = exchange->connection;

	exchange_orphan(exchange);
	if (connection)
		connection_release(connection, exchange->closes);
}

static void end(struct exchange *exchange)
{
	struct request *request = &exchange->request;

	release(exchange);
	if (exchange->state_done)
		exchange->state_done(request->state);
	free(request->state);
	/* The newest first, since it may rely on an older one. */
	while (exchange->hooks) {
		struct request_hook *hook = exchange->hooks;

		request_remove_hook(request, hook);
		hook->ended(hook);
	}
	server_count_exchanges(request->gateway->server, -1);
	json_decref(request->query);
	json_decref(request->sandbox);
	json_decref(request->body);
	free((char *)request->method);
	free((char *)request->path);
	timer_free(exchange->farewell);
	buf_done(&exchange->fields);
	buf_done(&exchange->head);
	free(exchange);
}

void request_add_hook(struct request *request, struct request_hook *hook)
{
	DL_PREPEND(exchange_of(request)->hooks, hook);
}

void request_remove_hook(struct request *request, struct request_hook *hook)
{
	DL_DELETE(exchange_of(request)->hooks, hook);
}

void *request_keep(struct request *request, size_t size, void (*done)(void *state))
{
	request->state = calloc(1, size);
	if (request->state)
		exchange_of(request)->state_done = done;
	return request->state;
}

/* ---- Reading ---- */

struct span request_header(const struct request *request, const char *name)
{
	struct span value;

	return http_find_field(&request->head.message.fields, name, &value) == 1 ? value
										 : span_from("");
}

void request_stream(struct request *request, const struct request_handler *handler)
{
	struct exchange *exchange = exchange_of(request);

	exchange->handler = handler;
	if (!exchange->connection) {
		timer_start(exchange->farewell, 0);
		return;
	}
	if (exchange->expects_continue && handler && handler->data && !exchange->begun) {
		exchange->expects_continue = false;
		stream_write(exchange->stream, span_from("HTTP/1.1 100 Continue\r\n\r\n"));
	}
	connection_attend(exchange->connection);
}

void request_hold(struct request *request, bool held)
{
	struct exchange *exchange = exchange_of(request);

	if (exchange->held == held)
		return;
	exchange->held = held;
	if (exchange->connection)
		connection_attend(exchange->connection);
}

/* ---- Answering ---- */

static void emit(struct exchange *exchange, struct span bytes)
{
	if (exchange->stream)
		stream_write(exchange->stream, bytes);
}

#define emit_format(exchange, ...)                             \
	({                                                     \
		char _line[80];                                \
		text_print(_line, sizeof(_line), __VA_ARGS__); \
		emit(exchange, span_from(_line));              \
	})

void request_add_header(struct request *request, struct span name, struct span value)
{
	struct exchange *exchange = exchange_of(request);
	struct span rest = name;

	if (http_take_token(&rest).len == 0 || rest.len > 0 || !http_is_text(value) ||
	    buf_printf(&exchange->fields, "%.*s: %.*s\r\n", SPAN_ARG(name), SPAN_ARG(value)) < 0)
		exchange->spoilt = true;
	exchange->dated |= http_equal(name, "date");
}

static void drop_fields(struct exchange *exchange)
{
	buf_done(&exchange->fields);
	exchange->dated = false;
}

/* RFC 9110, 6.6.1. The gateway sets no locale, so the names are English. */
static void emit_date(struct exchange *exchange)
{
	time_t now = time(NULL);
	char line[64];
	struct tm utc;

	if (gmtime_r(&now, &utc) &&
	    strftime(line, sizeof(line), "Date: %a, %d %b %Y %T GMT\r\n", &utc))
		emit(exchange, span_from(line));
}

static bool can_skip_body(const struct exchange *exchange)
{
	const struct http_message *message = &exchange->request.head.message;

	return exchange->body_done ||
	       (message->framing != HTTP_CHUNKED && !exchange->expects_continue &&
		(!http_has_body(message) || message->length <= MAX_SKIPPED));
}

/* Without a route the method is the client's choice, and a preview's status is the guest's. */
static void count_answer(const struct request *request, unsigned status)
{
	bool preview = text_equal(request->route, ROUTE_PREVIEW);
	char code[16];

	if (preview)
		text_print(code, sizeof(code), "%uxx", status / 100);
	else
		text_print(code, sizeof(code), "%u", status);
	metric_count(&answers, request->route && !preview ? request->method : "any",
		     request->route ?: "none", code);
}

void request_begin(struct request *request, unsigned status, int64_t length)
{
	struct exchange *exchange = exchange_of(request);
	bool bodiless;

	if (exchange->spoilt) {
		log_warning("an answer to %s had a header that cannot be sent",
			    request->path ?: "-");
		drop_fields(exchange);
		status = 500;
		length = 0;
		/* The handler may go on for long, and would keep the next request waiting. */
		exchange->closes = true;
	}
	count_answer(request, status);
	bodiless = status == 101 || status == 204 || status == 304;
	exchange->begun = true;
	exchange->tunnel = status == 101;
	exchange->silent = !exchange->tunnel &&
			   (bodiless || exchange->spoilt || text_equal(request->method, "HEAD"));
	exchange->remaining = bodiless || exchange->silent ? LENGTH_UNKNOWN : length;
	exchange->chunked = !bodiless && !exchange->silent && length == LENGTH_UNKNOWN &&
			    !request->head.message.is_1_0;
	exchange->closes |= exchange->tunnel || !can_skip_body(exchange);

	emit_format(exchange, "HTTP/1.1 %u %s\r\n", status, status_reason(status));
	emit(exchange, buf_span(&exchange->fields));
	if (!exchange->dated)
		emit_date(exchange);
	if (exchange->chunked)
		emit(exchange, span_from("Transfer-Encoding: chunked\r\n"));
	else if (!bodiless && length != LENGTH_UNKNOWN)
		emit_format(exchange, "Content-Length: %" PRId64 "\r\n", length);
	if (exchange->closes && !exchange->tunnel)
		emit(exchange, span_from("Connection: close\r\n"));
	emit(exchange, span_from("\r\n"));
	buf_done(&exchange->fields);
	if (exchange->tunnel && exchange->connection)
		connection_attend(exchange->connection);
}

bool request_has_begun(const struct request *request)
{
	return exchange_of(request)->begun;
}

void request_write(struct request *request, struct span bytes)
{
	struct exchange *exchange = exchange_of(request);

	if (exchange->silent || bytes.len == 0)
		return;
	if (exchange->remaining != LENGTH_UNKNOWN) {
		/* The excess would pass for the next answer. */
		if (bytes.len > (uint64_t)exchange->remaining) {
			exchange->silent = exchange->closes = true;
			return;
		}
		exchange->remaining -= (int64_t)bytes.len;
	}
	if (exchange->chunked)
		emit_format(exchange, "%zx\r\n", bytes.len);
	emit(exchange, bytes);
	if (exchange->chunked)
		emit(exchange, span_from("\r\n"));
}

bool request_is_full(const struct request *request)
{
	const struct stream *stream = exchange_of(request)->stream;

	return stream && stream_queued(stream) >= FULL;
}

static void write_end(struct exchange *exchange)
{
	if (exchange->chunked)
		emit(exchange, span_from("0\r\n\r\n"));
	exchange->closes |= exchange->remaining > 0;
}

void request_finish(struct request *request)
{
	write_end(exchange_of(request));
	end(exchange_of(request));
}

static void write_whole(struct request *request, unsigned status, const char *type,
			struct span bytes)
{
	if (type) {
		request_add_text(request, "Content-Type", type);
		request_add_text(request, "X-Content-Type-Options", "nosniff");
	}
	request_begin(request, status, (int64_t)bytes.len);
	request_write(request, bytes);
}

void request_reply_bytes(struct request *request, unsigned status, const char *type,
			 struct span bytes)
{
	write_whole(request, status, type, bytes);
	end(exchange_of(request));
}

void request_reply(struct request *request, unsigned status, json_t *body)
{
	auto_json json_t *owned = body;
	auto_buf struct buf text = { .secret = true };

	if (status != 204 && (!owned || json_append_to(&text, owned) < 0)) {
		request_refuse(request, ENOMEM, "out of memory");
		return;
	}
	request_add_text(request, "Cache-Control", "no-store");
	request_reply_bytes(request, status, text.len ? "application/json" : NULL, buf_span(&text));
}

static void write_failure(struct request *request, const struct error *failure)
{
	struct exchange *exchange = exchange_of(request);
	struct failure_answer answer = status_describe(failure, request->dialect, exchange->begun);

	if (status_for(failure->code) == 500)
		log_warning("%s %s: %s", request->method ?: "-", request->path ?: "-",
			    failure->message);
	if (!exchange->begun) {
		/* They were meant for another answer. */
		drop_fields(exchange);
		exchange->spoilt = false;
		request_add_text(request, "Cache-Control", "no-store");
		if (answer.status == 401)
			request_add_text(request, "WWW-Authenticate", "Bearer");
		if (answer.status == 429)
			request_add_text(request, "Retry-After", "1");
		write_whole(request, answer.status, answer.type, buf_span(&answer.body));
	} else if (request->dialect == DIALECT_CONNECT_STREAM && answer.body.len > 0) {
		request_write(request, buf_span(&answer.body));
		write_end(exchange);
	} else {
		exchange->closes = true;
	}
	buf_done(&answer.body);
}

void request_fail(struct request *request, const struct error *failure)
{
	if (exchange_of(request)->connection)
		write_failure(request, failure);
	end(exchange_of(request));
}

void request_dismiss(struct request *request, const struct error *why)
{
	struct exchange *exchange = exchange_of(request);
	bool begun = exchange->begun;

	if (!exchange->connection)
		return;
	exchange->closes = true;
	write_failure(request, why);
	exchange->begun = begun;
	release(exchange);
}
