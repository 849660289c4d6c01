/*
 * A stream joins two legs, and passes what arrives on each through the exchange to the other. As in
 * HTTP/1.1, a request is judged when it arrives and again if it had to wait, so the rules and the
 * credential that count are those of the moment it leaves.
 *
 * The request stays in the guest's leg while it is short and unanswered. If the origin turns it
 * away unread, as one does that is closing its connection, it is then sent again.
 */
#include "proxy/h2_stream.h"

#include "proxy/audit.h"
#include "proxy/h2_session.h"

#include <utlist.h>

/* For a sandbox, unless it may have more connections than that. */
#define MAX_STREAMS 512
/* So many more are told why they are refused. */
#define MAX_EXCESS 128
#define MAX_ATTEMPTS 3
#define MAX_KEPT (16 * 1024)
/* Interim responses are dropped for a guest that has this much of them to read. */
#define MAX_UNSENT_INTERIM 4096

struct h2_stream {
	struct h2_streams *streams;
	struct connection *connection;
	enum {
		JUDGING,
		HOLDING, /* the body, for a signature */
		WAITING, /* for an upstream */
		RELAYING,
		CLOSING /* the guest has all that it will get, once its leg is drained */
	} phase;
	struct h2_leg guest, origin;
	struct h2_waiter waiter;
	struct exchange exchange;

	bool excess; /* it is over the sandbox's limit */
	bool is_grpc, is_head;
	bool held; /* the body is in the exchange */
	bool kept; /* the guest's leg still has the whole request */
	unsigned attempts;
	size_t uploaded; /* of the bytes that are held or kept */
	bool upload_ended, responded;
	uint32_t reset_code; /* for the guest; NO_ERROR while there is no cause for a reset */

	struct h2_stream *prev, *next, *prev_ready, *next_ready;
};

static void wake(void *ctx)
{
	struct h2_stream *stream = ctx;

	if (!stream->prev_ready)
		DL_APPEND2(stream->streams->ready, stream, prev_ready, next_ready);
}

static void unready(struct h2_stream *stream)
{
	if (stream->prev_ready)
		DL_DELETE2(stream->streams->ready, stream, prev_ready, next_ready);
	stream->prev_ready = NULL;
}

static void close_origin(struct h2_stream *stream)
{
	h2_pool_cancel(&stream->streams->pool, &stream->waiter);
	h2_leg_close(&stream->origin, NGHTTP2_CANCEL);
}

static void release(struct h2_stream *stream)
{
	close_origin(stream);
	h2_leg_close(&stream->guest, stream->reset_code);
	exchange_done(&stream->exchange, stream->connection);
	stream->connection->attachment->usage.h2_streams--;
	unready(stream);
	DL_DELETE(stream->streams->all, stream);
	free(stream);
}

/* The guest gets what has been passed on so far, and then a reset. */
static void cut(struct h2_stream *stream, uint32_t code)
{
	close_origin(stream);
	stream->reset_code = code;
	stream->phase = CLOSING;
	wake(stream);
}

/* Answers in the origin's place. */
static void refuse(struct h2_stream *stream, unsigned status, const char *reason)
{
	auto_buf struct buf text = { 0 };
	struct refusal refusal;

	exchange_record(&stream->exchange, stream->connection, status, reason);
	cut(stream, NGHTTP2_INTERNAL_ERROR);
	if (stream->responded || !stream->guest.carrier)
		return;
	refusal_make(&refusal, status, reason);
	if (stream->is_head)
		refusal.body.len = 0;
	if ((stream->is_grpc && h2_refuse_grpc(&refusal, &text) < 0) ||
	    buf_append(&stream->guest.out, refusal.body) < 0)
		return;
	stream->guest.ending = true;
	h2_session_respond(&stream->guest, &refusal.response, refusal.body.len == 0);
	stream->reset_code = NGHTTP2_NO_ERROR;
}

static void blame_guest(struct h2_stream *stream, const struct error *err)
{
	if (!stream->exchange.sent)
		exchange_deny(&stream->exchange);
	refuse(stream, refusal_status(err), err->message);
}

static void blame_origin(struct h2_stream *stream, struct error *err)
{
	error_prefix(err, "the response of %s", stream->exchange.host);
	refuse(stream, 502, err->message);
}

static uint64_t stream_limit(const struct attachment *attachment)
{
	uint64_t connections = attachment->egress->limits.connections;

	return connections > MAX_STREAMS ? connections : MAX_STREAMS;
}

static void describe_excess(const struct attachment *attachment, struct error *err)
{
	error_msg(err, EBUSY, "the sandbox has too many HTTP/2 streams open: its limit is %ju",
		  (uintmax_t)stream_limit(attachment));
}

static unsigned send_request(struct h2_stream *stream, struct h2_link *link,
			     struct http_request *request, struct error *err)
{
	struct exchange *exchange = &stream->exchange;
	struct h2_manner manner = {
		.tls = stream->connection->guest->ssl,
		.wants_trailers = h2_heads_find(&stream->guest.heads, "te").len > 0,
		.ends = stream->held ? exchange->body.len == 0
				     : h2_leg_has_only_head(&stream->guest),
	};
	unsigned status =
		exchange_send(exchange, stream->connection, h2_link_address(link), request, err);

	if (status)
		return status;
	stream->origin.in.secret = stream->origin.heads.bytes.secret = exchange->guarded;
	if (h2_link_request(link, &stream->origin, exchange, request, manner) < 0) {
		error_oom(err);
		return 502;
	}
	stream->phase = RELAYING;
	stream->attempts++;
	stream->uploaded = 0;
	stream->upload_ended = manner.ends;
	return 0;
}

static void start_holding(struct h2_stream *stream)
{
	static const struct http_response go_on = { .status = 100 };

	if (http_equal(h2_heads_find(&stream->guest.heads, "expect"), "100-continue") &&
	    !stream->guest.ended)
		h2_session_respond(&stream->guest, &go_on, false);
	stream->phase = HOLDING;
}

/* Takes the request as far as it can go now. Unless its turn has come, it goes behind others. */
static void judge(struct h2_stream *stream, bool its_turn)
{
	struct h2_pool *pool = &stream->streams->pool;
	struct exchange *exchange = &stream->exchange;
	bool bodiless = h2_leg_has_only_head(&stream->guest) && exchange->body.len == 0;
	auto_buf struct buf cookies = { 0 };
	struct http_request request;
	struct h2_link *link;
	struct error err;
	unsigned status;

	if (h2_read_request(&stream->guest.heads, bodiless, &cookies, &request, &err) < 0) {
		blame_guest(stream, &err);
		return;
	}
	status = exchange_judge(exchange, stream->connection, &request, &err);
	if (status == 0 && stream->excess) {
		exchange_deny(exchange);
		describe_excess(stream->connection->attachment, &err);
		status = 429;
	}
	if (status == 0 && exchange->needs_body && !stream->held) {
		start_holding(stream);
	} else if (status == 0) {
		link = its_turn || !pool->waiters ? h2_pool_find(pool, exchange->host) : NULL;
		stream->phase = WAITING;
		if (link)
			status = send_request(stream, link, &request, &err);
		else
			h2_pool_wait(pool, &stream->waiter);
	}
	if (status)
		refuse(stream, status, err.message);
}

static void on_turn(void *ctx, const struct error *failure)
{
	struct h2_stream *stream = ctx;

	wake(stream);
	if (!stream->guest.carrier)
		return;
	if (!failure) {
		judge(stream, true);
	} else if (failure->code == EACCES || failure->code == EBUSY) {
		exchange_deny(&stream->exchange);
		refuse(stream, failure->code == EACCES ? 403 : 429, failure->message);
	} else {
		refuse(stream, 502, failure->message);
	}
}

static void begin(struct h2_stream *stream)
{
	const struct h2_heads *heads = &stream->guest.heads;

	stream->is_grpc = h2_heads_are_grpc(heads);
	stream->is_head = span_equal(h2_heads_find(heads, ":method"), span_from("HEAD"));
	stream->kept = true;
	judge(stream, false);
}

static void hold(struct h2_stream *stream)
{
	struct span data = buf_span(&stream->guest.in);
	struct error err;
	unsigned status = exchange_hold(&stream->exchange, stream->connection, data, &err);

	h2_leg_take(&stream->guest, data.len);
	if (status) {
		refuse(stream, status, err.message);
	} else if (stream->guest.ended) {
		stream->held = true;
		judge(stream, false);
	}
}

static void stop_keeping(struct h2_stream *stream)
{
	if (!stream->kept)
		return;
	stream->kept = false;
	h2_heads_drop(&stream->guest.heads);
	if (!stream->held) {
		h2_leg_take(&stream->guest, stream->uploaded);
		stream->uploaded = 0;
	}
}

static int end_upload(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *guest = &stream->guest;
	struct http_fields trailers;

	trailers.len = 0;
	if (!stream->held && guest->heads.n_complete > (stream->kept ? 1 : 0)) {
		stop_keeping(stream);
		if (h2_read_trailers(&guest->heads, &trailers, err) < 0)
			return -err->code;
		exchange_upload_end(&stream->exchange, &trailers);
	}
	stream->upload_ended = true;
	return h2_leg_end(&stream->origin, &trailers, err);
}

static int upload(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *guest = &stream->guest, *origin = &stream->origin;
	struct span rest = buf_span(stream->held ? &stream->exchange.body : &guest->in), piece;

	if (stream->upload_ended || !origin->carrier)
		return 0;
	span_take(&rest, stream->uploaded, NULL);
	piece = h2_leg_fit(origin, rest);
	if (buf_append(&origin->out, piece) < 0)
		return error_oom(err);
	h2_leg_flush(origin);
	if (stream->held || stream->kept)
		stream->uploaded += piece.len;
	else
		h2_leg_take(guest, piece.len);
	if (!stream->held && stream->uploaded > MAX_KEPT)
		stop_keeping(stream);
	return guest->ended && piece.len == rest.len ? end_upload(stream, err) : 0;
}

static int pass_head(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *guest = &stream->guest, *origin = &stream->origin;
	bool ends = h2_leg_has_only_head(origin);
	struct http_response response;

	stop_keeping(stream);
	if (h2_read_response(&origin->heads, ends || stream->is_head, &response, err) < 0 ||
	    exchange_response(&stream->exchange, &response, err) < 0)
		return -err->code;
	if (response.status >= 200) {
		exchange_record(&stream->exchange, stream->connection, response.status, NULL);
		stream->responded = true;
		/* gRPC tells an error from an empty reply by the end coming with the head. */
		guest->ending = ends;
		if (ends)
			stream->phase = CLOSING;
		h2_session_respond(guest, &response, ends);
	} else if (guest->unsent < MAX_UNSENT_INTERIM) {
		h2_session_respond(guest, &response, false);
	}
	h2_heads_drop(&origin->heads);
	return 0;
}

static int pass_data(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *guest = &stream->guest, *origin = &stream->origin;

	while (origin->in.len > 0 && guest->out.len < H2_PIECE) {
		struct span piece = h2_leg_fit(guest, buf_span(&origin->in));
		size_t len = piece.len;

		if (!exchange_alters_download(&stream->exchange)) {
			if (buf_append(&guest->out, piece) < 0)
				return error_oom(err);
			piece.len = 0;
		} else if (exchange_download(&stream->exchange, &piece, &guest->out, err) < 0) {
			return -err->code;
		}
		h2_leg_take(origin, len - piece.len);
	}
	h2_leg_flush(guest);
	return 0;
}

static int end_download(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *guest = &stream->guest, *origin = &stream->origin;
	struct http_fields trailers;

	trailers.len = 0;
	if (origin->heads.n_complete > 0 && h2_read_trailers(&origin->heads, &trailers, err) < 0)
		return -err->code;
	if (exchange_download_end(&stream->exchange, &trailers, &guest->out, err) < 0)
		return -err->code;
	stream->phase = CLOSING;
	return h2_leg_end(guest, &trailers, err);
}

static void lose_origin(struct h2_stream *stream)
{
	struct h2_leg *origin = &stream->origin;
	uint32_t code = origin->reset_code;
	struct error err = origin->failure;

	if (origin->repeatable && stream->kept && stream->attempts < MAX_ATTEMPTS) {
		close_origin(stream);
		judge(stream, false);
	} else if (origin->reset) {
		/* The first would pass for an end, and the second for leave to ask again. */
		if (code == NGHTTP2_NO_ERROR ||
		    (code == NGHTTP2_REFUSED_STREAM && stream->responded))
			code = NGHTTP2_INTERNAL_ERROR;
		error_prefix(&err, "the response of %s", stream->exchange.host);
		exchange_record(&stream->exchange, stream->connection, 0, err.message);
		cut(stream, code);
	} else {
		blame_origin(stream, &err);
	}
}

static int download(struct h2_stream *stream, struct error *err)
{
	struct h2_leg *origin = &stream->origin;
	int r = 0;

	while (r == 0 && !stream->responded && origin->heads.n_complete > 0)
		r = pass_head(stream, err);
	if (r == 0 && origin->in.len > 0)
		r = pass_data(stream, err);
	if (r < 0 || stream->phase != RELAYING || origin->in.len > 0)
		return r;
	if (origin->ended)
		return end_download(stream, err);
	if (origin->failure.code)
		lose_origin(stream);
	return 0;
}

/* The guest has reset the stream, or had it reset for breaking the protocol. */
static void lose_guest(struct h2_stream *stream)
{
	struct exchange *exchange = &stream->exchange;
	bool malformed = !stream->guest.reset;

	if (malformed && !exchange->sent)
		exchange_deny(exchange);
	if (malformed || exchange->rule)
		exchange_record(exchange, stream->connection, 0, stream->guest.failure.message);
	stream->reset_code = NGHTTP2_INTERNAL_ERROR;
	release(stream);
}

/*
 * What a guest still sends after a whole response is discarded. A reset could ask it to stop (RFC
 * 9113, 8.1), but some clients then report that in place of the response.
 */
static void linger(struct h2_stream *stream)
{
	struct h2_leg *guest = &stream->guest;

	h2_leg_take(guest, guest->in.len);
	if (!guest->carrier || (stream->reset_code && h2_leg_is_drained(guest)))
		release(stream);
}

static void advance(struct h2_stream *stream)
{
	struct h2_leg *guest = &stream->guest, *origin = &stream->origin;
	struct error err;

	if (guest->failure.code) {
		lose_guest(stream);
		return;
	}
	if (stream->phase == JUDGING && guest->heads.n_complete > 0)
		begin(stream);
	if (stream->phase == HOLDING)
		hold(stream);
	/* An origin in HTTP/2 may end its response and still read the request. */
	if (upload(stream, &err) < 0)
		blame_guest(stream, &err);
	if (stream->phase == RELAYING && download(stream, &err) < 0)
		blame_origin(stream, &err);
	if (stream->phase == CLOSING && !origin->carrier)
		linger(stream);
}

bool h2_streams_advance(struct h2_streams *streams)
{
	bool any = streams->ready;

	while (streams->ready) {
		struct h2_stream *stream = streams->ready;

		unready(stream);
		advance(stream);
		if (turns_time_is_up())
			break;
	}
	return any;
}

struct h2_leg *h2_streams_add(struct h2_streams *streams)
{
	struct connection *connection = streams->pool.connection;
	struct usage *usage = &connection->attachment->usage;
	uint64_t limit = stream_limit(connection->attachment);
	struct h2_stream *stream;
	struct error err;

	if (usage->h2_streams >= limit + MAX_EXCESS) {
		describe_excess(connection->attachment, &err);
		exchange_record(&(struct exchange){ 0 }, connection, 0, err.message);
		return NULL;
	}
	stream = malloc(sizeof(*stream));
	if (!stream)
		return NULL;
	*stream = (struct h2_stream){
		.streams = streams,
		.connection = connection,
		.guest = { .wake = wake, .ctx = stream },
		.origin = { .wake = wake, .ctx = stream },
		.waiter = { .host = stream->exchange.host, .fn = on_turn, .ctx = stream },
		.excess = usage->h2_streams >= limit,
	};
	usage->h2_streams++;
	DL_APPEND(streams->all, stream);
	return &stream->guest;
}

static int review(struct h2_stream *stream, struct error *err)
{
	const struct connection *connection = stream->connection;
	struct exchange *exchange = &stream->exchange;

	if (ip_is_set(exchange->address) &&
	    !policy_upstream(POLICY(connection->attachment), exchange->host, exchange->address,
			     connection->port, err))
		return -EACCES;
	return exchange_review(exchange, connection, err);
}

/* Nothing more is passed on, in either direction. */
static void withdraw(struct h2_stream *stream, struct error *err)
{
	const struct exchange *exchange = &stream->exchange;

	error_prefix(err, "closed by a change of policy");
	audit_write(stream->connection->attachment->audit,
		    &(struct record){ .kind = "connect",
				      .host = exchange->host,
				      .address = exchange->address,
				      .port = stream->connection->port,
				      .method = exchange->request.method,
				      .path = exchange->request.path,
				      .reason = err->message });
	exchange_record(&stream->exchange, stream->connection, 0, err->message);
	stream->reset_code = NGHTTP2_CANCEL;
	release(stream);
}

void h2_streams_review(struct h2_streams *streams)
{
	struct h2_stream *stream, *next;
	struct error err;

	DL_FOREACH_SAFE(streams->all, stream, next) {
		if (stream->phase == WAITING) {
			h2_pool_cancel(&streams->pool, &stream->waiter);
			stream->phase = JUDGING;
			wake(stream);
		} else if (stream->phase >= RELAYING && stream->exchange.sent &&
			   review(stream, &err) < 0) {
			withdraw(stream, &err);
		}
	}
	h2_pool_review(&streams->pool);
}

void h2_streams_done(struct h2_streams *streams)
{
	struct h2_stream *stream, *next;

	DL_FOREACH_SAFE(streams->all, stream, next)
		release(stream);
	h2_pool_done(&streams->pool);
}
