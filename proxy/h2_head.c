/*
 * The queue holds each field as two lengths of two bytes, its name and its value. An empty name
 * ends a block, and its second length says whether the block was cut.
 */
#include "proxy/h2_head.h"

#include "lib/text.h"

#define FIELD_OVERHEAD 4
/* HPACK can name kilobytes in one byte, and each of them costs time to check. */
#define MAX_TOLERATED (4 * HTTP_MAX_HEAD)

static int append_field(struct buf *bytes, struct span name, struct span value)
{
	if (bytes->len > MAX_TOLERATED)
		return -EMSGSIZE;
	if (buf_append_be(bytes, 4, name.len << 16 | value.len) < 0 ||
	    buf_append(bytes, name) < 0 || buf_append(bytes, value) < 0)
		return -ENOMEM;
	return 0;
}

int h2_heads_add(struct h2_heads *heads, struct span name, struct span value)
{
	if (name.len == 0)
		return -EBADMSG;
	heads->size += name.len + value.len + FIELD_OVERHEAD;
	if (heads->size > HTTP_MAX_HEAD)
		return heads->size > MAX_TOLERATED ? -EMSGSIZE : 0;
	return append_field(&heads->bytes, name, value);
}

int h2_heads_complete(struct h2_heads *heads)
{
	int r = buf_append_be(&heads->bytes, 4, heads->size > HTTP_MAX_HEAD);

	heads->size = 0;
	heads->n_complete += r == 0;
	return r;
}

static struct span format_status(char out[4], unsigned status)
{
	out[0] = '0' + status / 100 % 10;
	out[1] = '0' + status / 10 % 10;
	out[2] = '0' + status % 10;
	return SPAN(out, 3);
}

int h2_heads_put(struct h2_heads *heads, unsigned status, const struct http_fields *fields)
{
	char digits[4];
	int r = 0;

	if (status)
		r = h2_heads_add(heads, span_from(":status"), format_status(digits, status));
	for (size_t i = 0; r == 0 && i < fields->len; i++)
		if (!fields->items[i].hop_by_hop)
			r = h2_heads_add(heads, fields->items[i].name, fields->items[i].value);
	return r < 0 ? r : h2_heads_complete(heads);
}

/* Returns 1, or at the block's end 0, or -EMSGSIZE if it was cut. */
static int take_field(struct span *in, struct http_field *ret)
{
	uint32_t lengths = 0;

	*ret = (struct http_field){ 0 };
	span_take_be(in, 4, &lengths);
	span_take(in, lengths >> 16, &ret->name);
	if (ret->name.len == 0)
		return lengths ? -EMSGSIZE : 0;
	span_take(in, lengths & 0xffff, &ret->value);
	ret->value = http_trim(ret->value);
	return 1;
}

void h2_heads_drop(struct h2_heads *heads)
{
	struct span in = buf_span(&heads->bytes);
	struct http_field field;

	while (take_field(&in, &field) > 0)
		continue;
	heads->n_complete--;
	buf_consume(&heads->bytes, heads->bytes.len - in.len);
	if (heads->bytes.len == 0)
		buf_done(&heads->bytes);
}

static bool is_named(const struct http_field *field, const char *name)
{
	return field->name.len == strlen(name) && http_equal(field->name, name);
}

struct span h2_heads_find(const struct h2_heads *heads, const char *name)
{
	struct span in = buf_span(&heads->bytes);
	struct http_field field;

	while (take_field(&in, &field) > 0)
		if (is_named(&field, name))
			return field.value;
	return span_from("");
}

bool h2_heads_are_grpc(const struct h2_heads *heads)
{
	static const char grpc[] = "application/grpc";
	struct span type = h2_heads_find(heads, "content-type"), start;

	return span_take(&type, strlen(grpc), &start) && http_equal(start, grpc) &&
	       (type.len == 0 || type.ptr[0] == '+' || type.ptr[0] == ';');
}

/* Leaves out the pseudo-fields. With cookies, joins their crumbs there (RFC 9113, 8.2.3). */
static int read_fields(const struct h2_heads *heads, struct buf *cookies, struct http_fields *ret,
		       struct error *err)
{
	struct span in = buf_span(&heads->bytes);
	struct http_field field, *cookie = NULL;
	int r;

	ret->len = 0;
	while ((r = take_field(&in, &field)) > 0) {
		bool is_cookie = cookies && is_named(&field, "cookie");

		if (field.name.ptr[0] == ':')
			continue;
		if (is_cookie && cookie) {
			if ((cookies->len == 0 && buf_append(cookies, cookie->value) < 0) ||
			    buf_append(cookies, span_from("; ")) < 0 ||
			    buf_append(cookies, field.value) < 0)
				return error_oom(err);
			cookie->value = http_trim(buf_span(cookies));
			continue;
		}
		if (ret->len == HTTP_MAX_FIELDS)
			return error_msg(err, EMSGSIZE, "the header has more than %d fields",
					 HTTP_MAX_FIELDS);
		if (is_cookie)
			cookie = &ret->items[ret->len];
		ret->items[ret->len++] = field;
	}
	if (r < 0)
		return error_msg(err, r, "the header is larger than %d bytes", HTTP_MAX_HEAD);
	return 0;
}

static int read_framing(struct http_message *message, bool bodiless, struct error *err)
{
	message->is_1_0 = message->close = message->has_length = false;
	message->length = 0;
	for (size_t i = 0; i < message->fields.len; i++) {
		const struct http_field *field = &message->fields.items[i];

		if (!is_named(field, "content-length"))
			continue;
		if (message->has_length ||
		    text_to_uint(field->value, INT64_MAX, &message->length) < 0)
			return error_msg(err, EBADMSG,
					 "Content-Length is repeated or not a plain number");
		message->has_length = true;
	}
	message->framing = message->has_length ? HTTP_LENGTH : HTTP_CHUNKED;
	if (bodiless)
		message->framing = HTTP_NO_BODY;
	return 0;
}

int h2_read_request(const struct h2_heads *heads, bool bodiless, struct buf *cookies,
		    struct http_request *ret, struct error *err)
{
	struct span authority = h2_heads_find(heads, ":authority");
	struct http_message *message = &ret->message;
	int r = read_fields(heads, cookies, &message->fields, err);

	if (r == 0)
		r = read_framing(message, bodiless, err);
	if (r < 0)
		return r;
	if (bodiless && message->length)
		return error_msg(err, EBADMSG, "the body is shorter than Content-Length says");
	if (message->has_length)
		message->framing = HTTP_LENGTH;
	ret->method = h2_heads_find(heads, ":method");
	/* CONNECT has no path. It gets the target that it has in HTTP/1.1, and the same verdict. */
	if (http_equal(ret->method, "CONNECT"))
		return http_adopt_request(ret, authority, authority, err);
	return http_adopt_request(ret, authority, h2_heads_find(heads, ":path"), err);
}

int h2_read_response(const struct h2_heads *heads, bool bodiless, struct http_response *ret,
		     struct error *err)
{
	uint64_t status;
	int r = h2_read_trailers(heads, &ret->message.fields, err);

	if (r < 0)
		return r;
	if (text_to_uint(h2_heads_find(heads, ":status"), 999, &status) < 0 || status < 100)
		return error_msg(err, EBADMSG, "it has no valid status");
	ret->status = status;
	ret->reason = span_from("");
	return read_framing(&ret->message,
			    bodiless || status < 200 || status == 204 || status == 304, err);
}

int h2_read_trailers(const struct h2_heads *heads, struct http_fields *ret, struct error *err)
{
	int r = read_fields(heads, NULL, ret, err);

	return r < 0 ? r : http_check_fields(ret, err);
}

/*
 * nghttp2 copies the field, and puts its name in lower case. A secret stays out of HPACK's table,
 * where it would make a right guess shorter (RFC 7541, 7.1).
 */
static void put(struct h2_block *block, struct span name, struct span value, bool secret)
{
	block->items[block->len++] = (nghttp2_nv){ .name = (uint8_t *)name.ptr,
						   .namelen = name.len,
						   .value = (uint8_t *)value.ptr,
						   .valuelen = value.len,
						   .flags = secret ? NGHTTP2_NV_FLAG_NO_INDEX : 0 };
}

static void put_own(struct h2_block *block, const char *name, struct span value)
{
	put(block, span_from(name), value, false);
}

static void put_fields(struct h2_block *block, const struct http_fields *fields)
{
	for (size_t i = 0; i < fields->len; i++)
		put(block, fields->items[i].name, fields->items[i].value, fields->items[i].secret);
}

static void put_length(struct h2_block *block, const struct http_message *message)
{
	char *end = block->length + sizeof(block->length), *at = end;
	uint64_t length = message->length;

	if (!message->has_length)
		return;
	do
		*--at = '0' + length % 10;
	while (length /= 10);
	put_own(block, "content-length", SPAN(at, end - at));
}

int h2_write_request(const struct http_request *request, struct h2_manner manner,
		     struct buf *target, struct h2_block *ret)
{
	if (buf_append(target, request->path) < 0 || buf_append(target, request->query) < 0)
		return -ENOMEM;
	ret->len = 0;
	put_own(ret, ":method", request->method);
	put_own(ret, ":scheme", span_from(manner.tls ? "https" : "http"));
	put_own(ret, ":authority", request->authority);
	put(ret, span_from(":path"), buf_span(target), true);
	put_fields(ret, &request->message.fields);
	if (manner.wants_trailers)
		put_own(ret, "te", span_from("trailers"));
	put_length(ret, &request->message);
	return 0;
}

void h2_write_response(const struct http_response *response, struct h2_block *ret)
{
	ret->len = 0;
	put_own(ret, ":status", format_status(ret->status, response->status));
	put_fields(ret, &response->message.fields);
	if (response->status >= 200 && response->status != 204)
		put_length(ret, &response->message);
}

void h2_write_trailers(const struct http_fields *trailers, struct h2_block *ret)
{
	ret->len = 0;
	put_fields(ret, trailers);
}

static const char *grpc_status(unsigned status)
{
	switch (status) {
	case 403:
	case 421:
		return "7"; /* PERMISSION_DENIED */
	case 413:
	case 414:
	case 429:
	case 431:
		return "8"; /* RESOURCE_EXHAUSTED */
	case 501:
		return "12"; /* UNIMPLEMENTED */
	case 502:
	case 503:
		return "14"; /* UNAVAILABLE */
	default:
		return "13"; /* INTERNAL */
	}
}

int h2_refuse_grpc(struct refusal *refusal, struct buf *text)
{
	struct http_response *response = &refusal->response;
	struct http_fields *fields = &response->message.fields;

	/* The body is one line of printable ASCII, in which only the escape needs escaping. */
	for (const uint8_t *at = refusal->body.ptr; *at != '\n'; at++)
		if (buf_append(text, *at == '%' ? span_from("%25") : SPAN(at, 1)) < 0)
			return -ENOMEM;
	http_remove_fields(fields, HTTP_NAMES("content-type"));
	http_add_field(fields, "content-type", span_from("application/grpc"));
	http_add_field(fields, "grpc-status", span_from(grpc_status(response->status)));
	http_add_field(fields, "grpc-message", http_trim(buf_span(text)));
	/* Under any other status, clients make up a message of their own. */
	response->status = 200;
	response->message.has_length = false;
	refusal->body.len = 0;
	return 0;
}
