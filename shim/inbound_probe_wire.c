/*
 * These recognise, and do not validate: whatever is not just as kubelet sends it is no probe, and
 * is the guest's to judge. Each call starts from the connection's first byte, and keeps no state.
 */
#include "shim/inbound_probe_wire.h"

#include "lib/percent.h"
#include "lib/text.h"

#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <strings.h>
#include <sys/param.h>

#define AGENT "kube-probe/"
#define HEALTH_METHOD "/grpc.health.v1.Health/Check"
#define LITERAL(text) SPAN(text, sizeof(text) - 1)
/* An uncompressed gRPC message of two bytes: HealthCheckResponse { status: SERVING } */
#define SERVING "\0\0\0\0\2\x08\1"

/* Drops the prefix if it is there. */
static enum probe_parse take_prefix(struct span *in, const char *prefix)
{
	size_t len = strlen(prefix), common = MIN(len, in->len);

	if (!span_equal(SPAN(in->ptr, common), SPAN(prefix, common)))
		return PROBE_NO;
	return span_take(in, len, NULL) ? PROBE_YES : PROBE_MORE;
}

/* ---- HTTP/1.1 ---- */

static bool take_line(struct span *in, struct span *ret)
{
	if (!span_take_until(in, '\n', ret))
		return false;
	ret->len -= ret->len > 0 && ret->ptr[ret->len - 1] == '\r';
	return true;
}

static bool is_named(struct span name, const char *wanted)
{
	return name.len == strlen(wanted) &&
	       strncasecmp((const char *)name.ptr, wanted, name.len) == 0;
}

static enum probe_parse parse_http(struct span in, struct probe_request *request)
{
	enum probe_parse r = take_prefix(&in, "GET ");
	bool from_kubelet = false;
	struct span line, name;

	if (r != PROBE_YES)
		return r;
	if (!take_line(&in, &line))
		return PROBE_MORE;
	if (!span_take_until(&line, ' ', &request->target) ||
	    !span_equal(line, LITERAL("HTTP/1.1")))
		return PROBE_NO;
	while (take_line(&in, &line)) {
		if (line.len == 0) {
			request->kind = PROBE_HTTP;
			return from_kubelet && in.len == 0 ? PROBE_YES : PROBE_NO;
		}
		if (!span_take_until(&line, ':', &name) || is_named(name, "Content-Length") ||
		    is_named(name, "Transfer-Encoding"))
			return PROBE_NO;
		if (is_named(name, "User-Agent"))
			from_kubelet = take_prefix(&line, " " AGENT) == PROBE_YES;
		request->follows_redirect |= is_named(name, "Referer");
	}
	return PROBE_MORE;
}

static enum probe_parse parse_http_response(struct span in)
{
	struct span line, digits;
	uint64_t status;

	while (take_line(&in, &line)) {
		if (take_prefix(&line, "HTTP/1.") != PROBE_YES || !span_take(&line, 2, NULL) ||
		    !span_take(&line, 3, &digits) || text_to_uint(digits, 399, &status) < 0)
			return PROBE_NO;
		if (status >= 200)
			return PROBE_YES;
		while (take_line(&in, &line) && line.len > 0)
			continue; /* an interim response */
	}
	return PROBE_MORE;
}

/* Returns the next byte with any percent-encoding undone, or -1 at the end. */
static int take_decoded(struct span *in)
{
	int byte = percent_take(in);

	if (byte >= 0)
		return byte;
	return span_take(in, 1, NULL) ? '%' : -1;
}

/* kubelet treats the path as part of a URL: it adds a first slash, escapes, and drops a fragment.
 */
bool probe_is_for_path(struct span target, const char *path)
{
	struct span wanted = SPAN(path, strcspn(path, "#"));
	int byte;

	take_prefix(&wanted, "/");
	if (take_prefix(&target, "/") != PROBE_YES)
		return false;
	do {
		byte = take_decoded(&target);
		if (byte != take_decoded(&wanted))
			return false;
	} while (byte >= 0);
	return true;
}

/* ---- gRPC, over HTTP/2 (RFC 9113) ---- */

struct frame {
	uint32_t type, flags, stream;
	struct span payload;
};

static bool take_frame(struct span *in, struct frame *ret)
{
	uint32_t len;

	return span_take_be(in, 3, &len) && span_take_be(in, 1, &ret->type) &&
	       span_take_be(in, 1, &ret->flags) && span_take_be(in, 4, &ret->stream) &&
	       span_take(in, len, &ret->payload);
}

static int put_frame(struct buf *out, struct frame frame)
{
	if (buf_append_be(out, 3, frame.payload.len) < 0 || buf_append_be(out, 1, frame.type) < 0 ||
	    buf_append_be(out, 1, frame.flags) < 0 || buf_append_be(out, 4, frame.stream) < 0)
		return -ENOMEM;
	return buf_append(out, frame.payload);
}

DEFINE_CLEANUP(nghttp2_hd_inflater *, nghttp2_hd_inflate_del)

static bool is_health_check(struct span block)
{
	auto_with(nghttp2_hd_inflate_del) nghttp2_hd_inflater *inflater = NULL;
	bool from_kubelet = false, for_health = false;
	int flags = 0;

	if (nghttp2_hd_inflate_new(&inflater) != 0)
		return false;
	while (!(flags & NGHTTP2_HD_INFLATE_FINAL)) {
		nghttp2_nv field;
		ssize_t used =
			nghttp2_hd_inflate_hd2(inflater, &field, &flags, block.ptr, block.len, 1);
		struct span name, value;

		if (used < 0 || !span_take(&block, used, NULL))
			return false;
		if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
			continue;
		name = SPAN(field.name, field.namelen);
		value = SPAN(field.value, field.valuelen);
		if (is_named(name, ":path"))
			for_health = span_equal(value, LITERAL(HEALTH_METHOD));
		else if (is_named(name, "user-agent"))
			from_kubelet = take_prefix(&value, AGENT) == PROBE_YES;
	}
	return from_kubelet && for_health;
}

static enum probe_parse parse_grpc(struct span in, struct probe_request *request)
{
	struct frame frame;

	request->kind = PROBE_GRPC;
	while (take_frame(&in, &frame)) {
		if (frame.type == NGHTTP2_SETTINGS || frame.type == NGHTTP2_WINDOW_UPDATE)
			continue;
		if (!request->stream) {
			if (frame.type != NGHTTP2_HEADERS || frame.stream % 2 == 0 ||
			    frame.flags != NGHTTP2_FLAG_END_HEADERS ||
			    !is_health_check(frame.payload))
				return PROBE_NO;
			request->stream = frame.stream;
			continue;
		}
		if (frame.type != NGHTTP2_DATA || frame.stream != request->stream)
			return PROBE_NO;
		for (size_t i = 0; i < frame.payload.len; i++)
			request->service = request->service * 31 + frame.payload.ptr[i];
		if (frame.flags & NGHTTP2_FLAG_END_STREAM)
			return PROBE_YES;
	}
	return PROBE_MORE;
}

static enum probe_parse parse_grpc_response(struct span in)
{
	struct span expected = LITERAL(SERVING), part;
	struct frame frame;

	while (take_frame(&in, &frame)) {
		if (frame.type != NGHTTP2_DATA)
			continue;
		if (!span_take(&expected, frame.payload.len, &part) ||
		    !span_equal(part, frame.payload))
			return PROBE_NO;
		if (expected.len == 0)
			return PROBE_YES;
	}
	return PROBE_MORE;
}

struct span probe_greeting(void)
{
	static const uint8_t settings[] = { 0, 0, 0, NGHTTP2_SETTINGS, 0, 0, 0, 0, 0 };

	return SPAN(settings, sizeof(settings));
}

size_t probe_find_ack(struct span in)
{
	struct span rest = in;
	struct frame frame;

	if (take_prefix(&rest, NGHTTP2_CLIENT_MAGIC) != PROBE_YES)
		return 0;
	while (take_frame(&rest, &frame))
		if (frame.type == NGHTTP2_SETTINGS && (frame.flags & NGHTTP2_FLAG_ACK) &&
		    frame.payload.len == 0)
			return in.len - rest.len - PROBE_ACK_SIZE;
	return 0;
}

static int answer_grpc(uint32_t stream, struct buf *out)
{
	/* RFC 7541: 0x88 is ":status: 200", and 0 begins a name and a value, each with its length.
	 */
	const struct frame frames[] = {
		{ NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, LITERAL("") },
		{ NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream,
		  LITERAL("\x88\0\14content-type\20application/grpc") },
		{ NGHTTP2_DATA, 0, stream, LITERAL(SERVING) },
		{ NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | NGHTTP2_FLAG_END_STREAM, stream,
		  LITERAL("\0\13grpc-status\1"
			  "0") },
	};
	int r = 0;

	for (size_t i = 0; i < ARRAY_SIZE(frames) && r == 0; i++)
		r = put_frame(out, frames[i]);
	return r;
}

/* ---- Either ---- */

enum probe_parse probe_parse_request(struct span in, struct probe_request *ret)
{
	struct span rest = SPAN(in.ptr, MIN(in.len, PROBE_MAX_REQUEST));
	enum probe_parse r = take_prefix(&rest, NGHTTP2_CLIENT_MAGIC);

	*ret = (struct probe_request){ .kind = PROBE_TCP };
	if (r == PROBE_YES)
		r = parse_grpc(rest, ret);
	else if (r == PROBE_NO)
		r = parse_http(rest, ret);
	return in.len >= PROBE_MAX_REQUEST ? PROBE_NO : r;
}

enum probe_parse probe_parse_response(enum probe_kind kind, struct span in)
{
	enum probe_parse r;

	in.len = MIN(in.len, PROBE_MAX_RESPONSE);
	r = kind == PROBE_GRPC ? parse_grpc_response(in) : parse_http_response(in);
	return r == PROBE_MORE && in.len == PROBE_MAX_RESPONSE ? PROBE_NO : r;
}

int probe_answer(const struct probe_request *request, struct buf *out)
{
	if (request->kind == PROBE_GRPC)
		return answer_grpc(request->stream, out);
	return buf_printf(out, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
}
