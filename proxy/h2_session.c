/*
 * Flow control. Input is always read, and the connection's window is given back at once, so a
 * stalled stream holds up no other. A stream's own window is given back only as its owner takes the
 * data, which bounds what is buffered. It starts small, and grows while it is what limits the
 * stream, out of an allowance that all of a sandbox's streams share.
 *
 * Floods. A frame that asks for work and carries no data costs the peer one unit of patience. It
 * earns patience back with time, and with each frame of a message that it is sent: honest pings and
 * resets go with those.
 */
#include "proxy/h2_session.h"

#include "lib/clock.h"

#include <malloc.h>
#include <utlist.h>

#define FIRST_WINDOW NGHTTP2_INITIAL_WINDOW_SIZE
#define MAX_WINDOW (4 * 1024 * 1024)
#define WINDOW_GROWTH 4
#define WINDOW_ALLOWANCE (16 * 1024 * 1024)
#define CONNECTION_WINDOW (1 << 30)
/* A stream that takes longer to use its window has no need of a larger one. */
#define BRISK_MS 1000

#define MAX_PATIENCE 1000
#define PATIENCE_PER_FRAME 8
#define PATIENCE_PER_SECOND 100
/* A small frame can unpack to a large header, so that costs too. */
#define HEADER_BYTES_PER_UNIT 8192
/* What can pile up behind a peer that does not read. */
#define MAX_QUEUED_FRAMES 1000
#define MAX_ORPHANED_BYTES (4 * HTTP_MAX_HEAD)

#define FRAME_HEADER_SIZE 9
#define AWAITING_PREFACE (-1)

struct h2_session {
	nghttp2_session *nghttp2;
	struct wire *wire;
	struct usage *usage;
	h2_accept_fn *accept;
	void *ctx;

	struct h2_leg *legs;
	unsigned n_legs;
	int32_t awaited;
	unsigned patience;
	struct budget grace;
	size_t unpacked; /* bytes of headers that have yet to be paid for */
	size_t orphaned; /* bytes of header blocks that are queued for streams that are gone */

	struct error failure;
	uint32_t failure_code;
	bool said_goaway;
};

static const struct h2_carrier carrier;

static int fail(struct h2_session *session, uint32_t code, const char *reason)
{
	if (!session->failure.code) {
		error_msg(&session->failure, code == NGHTTP2_ENHANCE_YOUR_CALM ? EBUSY : EPROTO,
			  "HTTP/2 failed with %s: %s", nghttp2_http2_strerror(code), reason);
		session->failure_code = code;
	}
	return NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* Takes what a call of nghttp2's returned. */
static void check(struct h2_session *session, ssize_t result)
{
	uint32_t code = NGHTTP2_PROTOCOL_ERROR;

	if (result >= 0 || !nghttp2_is_fatal((int)result))
		return;
	if (result == NGHTTP2_ERR_NOMEM)
		code = NGHTTP2_INTERNAL_ERROR;
	else if (result == NGHTTP2_ERR_FLOODED || result == NGHTTP2_ERR_TOO_MANY_CONTINUATIONS)
		code = NGHTTP2_ENHANCE_YOUR_CALM;
	fail(session, code, nghttp2_strerror((int)result));
}

static bool wire_has_room(const struct h2_session *session)
{
	return session->wire->out.len < WIRE_WINDOW;
}

static struct h2_leg *find_leg(nghttp2_session *nghttp2, int32_t id)
{
	return id ? nghttp2_session_get_stream_user_data(nghttp2, id) : NULL;
}

static void attach(struct h2_session *session, struct h2_leg *leg, int32_t id)
{
	leg->carrier = &carrier;
	leg->link = session;
	leg->id = id;
	leg->window = FIRST_WINDOW;
	DL_APPEND(session->legs, leg);
	session->n_legs++;
}

static void detach(struct h2_session *session, struct h2_leg *leg)
{
	session->usage->h2_window -= leg->window - FIRST_WINDOW;
	session->orphaned += leg->unsent;
	DL_DELETE(session->legs, leg);
	session->n_legs--;
	leg->carrier = NULL;
}

static size_t block_size(const nghttp2_nv *items, size_t len)
{
	size_t size = 0;

	for (size_t i = 0; i < len; i++)
		size += sizeof(items[i]) + items[i].namelen + items[i].valuelen;
	return size;
}

static int try_patience(struct h2_session *session)
{
	if (session->patience > 0)
		session->patience--;
	else if (!budget_spend(&session->grace, PATIENCE_PER_SECOND, PATIENCE_PER_SECOND))
		return fail(session, NGHTTP2_ENHANCE_YOUR_CALM,
			    "too many resets, pings or other frames without data");
	return 0;
}

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *ctx)
{
	struct h2_session *session = ctx;

	if (nghttp2_session_get_outbound_queue_size(nghttp2) > MAX_QUEUED_FRAMES ||
	    session->orphaned > MAX_ORPHANED_BYTES)
		return fail(session, NGHTTP2_ENHANCE_YOUR_CALM, "the peer asks and does not read");
	if (header->type == NGHTTP2_WINDOW_UPDATE ||
	    (header->type == NGHTTP2_DATA && header->length > 0))
		return 0;
	return try_patience(session);
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	struct h2_session *session = ctx;
	int32_t id = frame->hd.stream_id;
	struct h2_leg *leg;

	if (frame->hd.type != NGHTTP2_HEADERS)
		return 0;
	if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
		leg = session->accept(session->ctx);
		if (!leg) {
			check(session,
			      nghttp2_submit_rst_stream(nghttp2, 0, id, NGHTTP2_REFUSED_STREAM));
			return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
		}
		attach(session, leg, id);
		nghttp2_session_set_stream_user_data(nghttp2, id, leg);
	}
	if (find_leg(nghttp2, id))
		session->awaited = id;
	return 0;
}

/* A temporal failure resets the stream. */
static int on_header(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
		     size_t name_len, const uint8_t *value, size_t value_len, UNUSED uint8_t flags,
		     void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, frame->hd.stream_id);
	struct h2_session *session = ctx;
	int r;

	for (session->unpacked += name_len + value_len; session->unpacked >= HEADER_BYTES_PER_UNIT;
	     session->unpacked -= HEADER_BYTES_PER_UNIT)
		if (try_patience(session) < 0)
			return NGHTTP2_ERR_CALLBACK_FAILURE;
	if (!leg)
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	r = h2_heads_add(&leg->heads, SPAN(name, name_len), SPAN(value, value_len));
	if (r == -EMSGSIZE)
		error_msg(&leg->failure, r, "the header is larger than %d bytes", HTTP_MAX_HEAD);
	return r < 0 ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : 0;
}

static int on_invalid_header(nghttp2_session *nghttp2, const nghttp2_frame *frame,
			     UNUSED const uint8_t *name, UNUSED size_t name_len,
			     UNUSED const uint8_t *value, UNUSED size_t value_len,
			     UNUSED uint8_t flags, UNUSED void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, frame->hd.stream_id);

	if (leg)
		error_msg(&leg->failure, EBADMSG, "a header holds a character that it cannot have");
	return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *nghttp2, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
		   size_t len, void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, id);

	check(ctx, nghttp2_session_consume_connection(nghttp2, len));
	if (!leg)
		return 0;
	if (buf_append(&leg->in, SPAN(data, len)) < 0)
		return fail(ctx, NGHTTP2_INTERNAL_ERROR, "out of memory");
	leg->wake(leg->ctx);
	return 0;
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, frame->hd.stream_id);
	struct h2_session *session = ctx;

	session->awaited = 0;
	if (!leg)
		return 0;
	if (frame->hd.type == NGHTTP2_RST_STREAM)
		leg->reset = true;
	if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
		return 0;
	if (frame->hd.type == NGHTTP2_HEADERS && h2_heads_complete(&leg->heads) < 0)
		return fail(session, NGHTTP2_INTERNAL_ERROR, "out of memory");
	leg->ended |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
	leg->wake(leg->ctx);
	return 0;
}

static int on_close(nghttp2_session *nghttp2, int32_t id, uint32_t code, void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, id);
	struct h2_session *session = ctx;

	if (session->awaited == id)
		session->awaited = 0;
	if (!leg)
		return 0;
	/* This is also how nghttp2 closes the streams that a GOAWAY leaves out. */
	leg->repeatable = code == NGHTTP2_REFUSED_STREAM;
	leg->reset |= leg->repeatable;
	leg->reset_code = code;
	if (leg->reset)
		error_msg(&leg->failure, ECONNRESET, "the stream was reset with %s",
			  nghttp2_http2_strerror(code));
	else if (code != NGHTTP2_NO_ERROR && !leg->failure.code)
		error_msg(&leg->failure, EBADMSG, "the stream broke the rules of HTTP/2: %s",
			  code == NGHTTP2_PROTOCOL_ERROR ? "its fields or its length are not valid"
							 : nghttp2_http2_strerror(code));
	detach(session, leg);
	leg->wake(leg->ctx);
	return 0;
}

static ssize_t measure_data(nghttp2_session *nghttp2, int32_t id, UNUSED uint8_t *room, size_t len,
			    uint32_t *flags, UNUSED nghttp2_data_source *source, UNUSED void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, id);
	bool last = leg && leg->ending && leg->trailers.n_complete == 0;

	if (!leg || (leg->out.len == 0 && !last))
		return NGHTTP2_ERR_DEFERRED;
	*flags |= NGHTTP2_DATA_FLAG_NO_COPY;
	if (leg->out.len > len)
		return (ssize_t)len;
	if (last)
		*flags |= NGHTTP2_DATA_FLAG_EOF;
	return (ssize_t)leg->out.len;
}

static const nghttp2_data_provider provider = { .read_callback = measure_data };

static int write_data(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
		      size_t len, UNUSED nghttp2_data_source *source, void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, frame->hd.stream_id);
	struct h2_session *session = ctx;
	struct buf *out = &session->wire->out;

	/* After a header alone, the GOAWAY would pass for its data. */
	if (!buf_reserve(out, FRAME_HEADER_SIZE + len))
		return fail(session, NGHTTP2_INTERNAL_ERROR, "out of memory");
	buf_append(out, SPAN(header, FRAME_HEADER_SIZE));
	buf_append(out, SPAN(buf_span(&leg->out).ptr, len));
	buf_consume(&leg->out, len);
	return wire_has_room(session) ? 0 : NGHTTP2_ERR_PAUSE;
}

/* Headers overtake data in nghttp2's queue, so trailers go in only when all else has left. */
static void send_trailers_if_due(struct h2_session *session, struct h2_leg *leg)
{
	struct http_fields trailers;
	struct h2_block block;

	if (!leg->ending || leg->trailers.n_complete == 0 || leg->out.len > 0 || leg->unsent > 0)
		return;
	if (h2_read_trailers(&leg->trailers, &trailers, &leg->failure) < 0) {
		leg->wake(leg->ctx);
		return;
	}
	h2_write_trailers(&trailers, &block);
	leg->unsent = block_size(block.items, block.len);
	check(session, nghttp2_submit_trailer(session->nghttp2, leg->id, block.items, block.len));
}

static int on_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	struct h2_leg *leg = find_leg(nghttp2, frame->hd.stream_id);
	struct h2_session *session = ctx;

	if (frame->hd.type == NGHTTP2_GOAWAY) {
		session->said_goaway = true;
		fail(session, frame->goaway.error_code, "the peer broke the protocol");
	}
	if (!leg || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
		return 0;
	session->patience += PATIENCE_PER_FRAME;
	if (session->patience > MAX_PATIENCE)
		session->patience = MAX_PATIENCE;
	if (frame->hd.type == NGHTTP2_HEADERS)
		leg->unsent -= block_size(frame->headers.nva, frame->headers.nvlen);
	if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
		leg->ending = false;
	send_trailers_if_due(session, leg);
	leg->wake(leg->ctx);
	return 0;
}

/* nghttp2 closes a stream whose request it could not send, but would leave any other hanging. */
static int on_not_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, UNUSED int cause,
		       void *ctx)
{
	int32_t id = frame->hd.stream_id;

	if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat != NGHTTP2_HCAT_REQUEST &&
	    find_leg(nghttp2, id))
		check(ctx, nghttp2_submit_rst_stream(nghttp2, 0, id, NGHTTP2_INTERNAL_ERROR));
	return 0;
}

static void flush(struct h2_leg *leg)
{
	struct h2_session *session = leg->link;

	check(session, nghttp2_session_resume_data(session->nghttp2, leg->id));
	send_trailers_if_due(session, leg);
}

/* No stream takes more than half of what is left, so that a later one still finds some. */
static void widen(struct h2_session *session, struct h2_leg *leg)
{
	size_t spare = (WINDOW_ALLOWANCE - session->usage->h2_window) / 2;
	size_t window = leg->window * WINDOW_GROWTH;

	if (window > MAX_WINDOW)
		window = MAX_WINDOW;
	if (window > leg->window + spare)
		window = leg->window + spare;
	session->usage->h2_window += window - leg->window;
	leg->window = window;
	check(session,
	      nghttp2_session_set_local_window_size(session->nghttp2, 0, leg->id, (int32_t)window));
}

static void credit(struct h2_leg *leg, size_t len)
{
	struct h2_session *session = leg->link;

	if (leg->ended)
		return;
	check(session, nghttp2_session_consume_stream(session->nghttp2, leg->id, len));
	if (leg->taken == 0)
		leg->taken_since_ms = clock_monotonic_ms();
	leg->taken += len;
	/* While data waits here, it is not the window that holds the stream back. */
	if (leg->taken < leg->window / 2 || leg->in.len > 0)
		return;
	leg->taken = 0;
	if (clock_monotonic_ms() - leg->taken_since_ms < BRISK_MS)
		widen(session, leg);
}

static void cancel(struct h2_leg *leg, uint32_t code)
{
	struct h2_session *session = leg->link;

	nghttp2_session_set_stream_user_data(session->nghttp2, leg->id, NULL);
	check(session, nghttp2_submit_rst_stream(session->nghttp2, 0, leg->id, code));
	detach(session, leg);
}

static const struct h2_carrier carrier = { .flush = flush, .credit = credit, .cancel = cancel };

/* Toward an origin, nghttp2's memory holds credentials. */
static void *wiping_malloc(size_t size, UNUSED void *ctx)
{
	return malloc(size);
}

static void *wiping_calloc(size_t count, size_t size, UNUSED void *ctx)
{
	return calloc(count, size);
}

static void wiping_free(void *memory, UNUSED void *ctx)
{
	if (memory)
		explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

static void *wiping_realloc(void *memory, size_t size, UNUSED void *ctx)
{
	size_t before = malloc_usable_size(memory);
	void *moved = malloc(size);

	if (moved && memory) {
		memcpy(moved, memory, before < size ? before : size);
		wiping_free(memory, NULL);
	}
	return moved;
}

DEFINE_CLEANUP(nghttp2_session_callbacks *, nghttp2_session_callbacks_del)
DEFINE_CLEANUP(nghttp2_option *, nghttp2_option_del)

static int start(struct h2_session *session)
{
	nghttp2_mem wiping = { NULL, wiping_malloc, wiping_free, wiping_calloc, wiping_realloc };
	auto_with(nghttp2_session_callbacks_del) nghttp2_session_callbacks *calls = NULL;
	auto_with(nghttp2_option_del) nghttp2_option *options = NULL;

	if (nghttp2_session_callbacks_new(&calls) < 0 || nghttp2_option_new(&options) < 0)
		return -ENOMEM;
	nghttp2_session_callbacks_set_on_begin_frame_callback(calls, on_begin_frame);
	nghttp2_session_callbacks_set_on_begin_headers_callback(calls, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(calls, on_header);
	nghttp2_session_callbacks_set_on_invalid_header_callback(calls, on_invalid_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(calls, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(calls, on_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(calls, on_close);
	nghttp2_session_callbacks_set_send_data_callback(calls, write_data);
	nghttp2_session_callbacks_set_on_frame_send_callback(calls, on_sent);
	nghttp2_session_callbacks_set_on_frame_not_send_callback(calls, on_not_sent);

	nghttp2_option_set_no_auto_window_update(options, 1);
	nghttp2_option_set_no_closed_streams(options, 1);
	/* Space around a value is trimmed, as it is in HTTP/1.1. */
	nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
	/* Patience limits resets. nghttp2's own limit would also stop a busy, honest client. */
	nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);

	if (session->accept)
		return nghttp2_session_server_new2(&session->nghttp2, calls, session, options);
	return nghttp2_session_client_new3(&session->nghttp2, calls, session, options, &wiping);
}

static int greet(struct h2_session *session)
{
	const nghttp2_settings_entry settings[] = {
		{ session->accept ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS
				  : NGHTTP2_SETTINGS_ENABLE_PUSH,
		  session->accept ? H2_MAX_STREAMS : 0 },
		/* This counts 32 more for each field (RFC 9113, 6.5.2). */
		{ NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD + 32 * HTTP_MAX_FIELDS },
	};
	int r = nghttp2_submit_settings(session->nghttp2, 0, settings, ARRAY_SIZE(settings));

	if (r == 0)
		r = nghttp2_session_set_local_window_size(session->nghttp2, 0, 0,
							  CONNECTION_WINDOW);
	if (r == 0)
		h2_session_send(session);
	return r;
}

struct h2_session *h2_session_new(struct wire *wire, struct usage *usage, h2_accept_fn *accept,
				  void *ctx)
{
	auto_free struct h2_session *session = malloc(sizeof(*session));

	if (!session)
		return NULL;
	*session = (struct h2_session){ .wire = wire,
					.usage = usage,
					.accept = accept,
					.ctx = ctx,
					.awaited = AWAITING_PREFACE,
					.patience = MAX_PATIENCE };
	if (start(session) < 0)
		return NULL;
	if (greet(session) < 0) {
		nghttp2_session_del(session->nghttp2);
		return NULL;
	}
	return take_ptr(&session);
}

/* Written here, since nghttp2 sends nothing after a fatal error. The peer can do without it. */
void h2_session_take_leave(struct h2_session *session, const char *reason)
{
	struct buf *out = &session->wire->out;
	size_t len = 8 + strlen(reason);

	if (session->said_goaway || !buf_reserve(out, FRAME_HEADER_SIZE + len))
		return;
	buf_append_be(out, 3, len);
	buf_append_be(out, 2, NGHTTP2_GOAWAY << 8);
	buf_append_be(out, 4, 0);
	buf_append_be(out, 4, nghttp2_session_get_last_proc_stream_id(session->nghttp2));
	buf_append_be(out, 4, session->failure_code);
	buf_append(out, span_from(reason));
}

void h2_session_free(struct h2_session *session, const char *reason)
{
	if (!session)
		return;
	while (session->legs) {
		struct h2_leg *leg = session->legs;

		error_msg(&leg->failure, ECONNRESET, "%s", reason);
		detach(session, leg);
		leg->wake(leg->ctx);
	}
	nghttp2_session_del(session->nghttp2);
	free(session);
}

void h2_session_receive(struct h2_session *session)
{
	struct span in = buf_span(&session->wire->in);

	if (in.len == 0 || session->failure.code)
		return;
	check(session, nghttp2_session_mem_recv(session->nghttp2, in.ptr, in.len));
	buf_consume(&session->wire->in, in.len);
	/* A stream that nghttp2 found malformed closes only as its reset is sent. */
	if (nghttp2_session_get_outbound_queue_size(session->nghttp2) > 0)
		h2_session_send(session);
}

void h2_session_send(struct h2_session *session)
{
	while (!session->failure.code && wire_has_room(session)) {
		const uint8_t *bytes;
		ssize_t len = nghttp2_session_mem_send(session->nghttp2, &bytes);

		check(session, len);
		if (len <= 0)
			break;
		if (buf_append(&session->wire->out, SPAN(bytes, len)) < 0)
			fail(session, NGHTTP2_INTERNAL_ERROR, "out of memory");
	}
	if (session->orphaned && nghttp2_session_get_outbound_queue_size(session->nghttp2) == 0)
		session->orphaned = 0;
}

const struct error *h2_session_failure(const struct h2_session *session)
{
	return session->failure.code ? &session->failure : NULL;
}

bool h2_session_is_over(struct h2_session *session)
{
	return !nghttp2_session_want_read(session->nghttp2) &&
	       !nghttp2_session_want_write(session->nghttp2);
}

bool h2_session_is_idle(const struct h2_session *session)
{
	return !session->legs;
}

int32_t h2_session_awaited(const struct h2_session *session)
{
	return session->awaited;
}

bool h2_session_takes_more(struct h2_session *session)
{
	return !session->failure.code && !session->wire->shut &&
	       nghttp2_session_check_request_allowed(session->nghttp2);
}

/*
 * Until the origin has stated its limit, one stream is all that it is sure to take. In plain text
 * it may then still be a server of HTTP/1.1, which could take a body for requests of its own.
 */
bool h2_session_has_room(struct h2_session *session)
{
	uint32_t limit = nghttp2_session_get_remote_settings(
		session->nghttp2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

	if (session->awaited == AWAITING_PREFACE)
		limit = session->wire->ssl ? 1 : 0;
	return session->n_legs < limit && wire_has_room(session) && h2_session_takes_more(session);
}

int h2_session_request(struct h2_session *session, struct h2_leg *leg,
		       const struct http_request *request, struct h2_manner manner)
{
	auto_buf struct buf target = { .secret = true };
	struct h2_block block;
	int32_t id;

	if (h2_write_request(request, manner, &target, &block) < 0)
		return -ENOMEM;
	id = nghttp2_submit_request(session->nghttp2, NULL, block.items, block.len,
				    manner.ends ? NULL : &provider, leg);
	check(session, id);
	if (id < 0)
		return -ENOMEM;
	attach(session, leg, id);
	leg->unsent = block_size(block.items, block.len);
	/* It leaves under the rules that it was judged by. */
	h2_session_send(session);
	return 0;
}

void h2_session_respond(struct h2_leg *leg, const struct http_response *response, bool ends)
{
	struct h2_session *session = leg->link;
	struct h2_block block;

	h2_write_response(response, &block);
	leg->unsent += block_size(block.items, block.len);
	if (response->status < 200)
		check(session, nghttp2_submit_headers(session->nghttp2, 0, leg->id, NULL,
						      block.items, block.len, NULL));
	else
		check(session, nghttp2_submit_response(session->nghttp2, leg->id, block.items,
						       block.len, ends ? NULL : &provider));
}
