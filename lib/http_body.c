#include "lib/http_body.h"

#define MAX_CHUNK_LINE 1024
#define MAX_CHUNK_DIGITS 16

static int malformed(struct error *err)
{
	return error_msg(err, EBADMSG, "a chunk is malformed");
}

static bool take_byte(struct span *in, uint8_t c)
{
	return in->len && in->ptr[0] == c && span_take(in, 1, NULL);
}

/* With the space around it, if it is there. */
static bool take_mark(struct span *in, uint8_t c)
{
	struct span rest = *in;

	http_skip_space(&rest);
	if (!take_byte(&rest, c))
		return false;
	http_skip_space(&rest);
	*in = rest;
	return true;
}

static bool take_extension_value(struct span *in)
{
	if (!take_byte(in, '"'))
		return http_take_token(in).len > 0;
	while (!take_byte(in, '"')) {
		take_byte(in, '\\');
		if (!span_take(in, 1, NULL))
			return false;
	}
	return true;
}

/* RFC 9112, 7.1. Extensions are checked and dropped. */
static bool read_chunk_line(struct span line, uint64_t *ret_size)
{
	uint64_t size = 0;
	size_t digits = 0;

	while (digits < line.len && http_hex_digit(line.ptr[digits]) >= 0)
		size = size << 4 | http_hex_digit(line.ptr[digits++]);
	if (digits == 0 || digits > MAX_CHUNK_DIGITS || size > INT64_MAX || !http_is_text(line))
		return false;
	span_take(&line, digits, NULL);

	while (line.len) {
		if (!take_mark(&line, ';') || http_take_token(&line).len == 0 ||
		    (take_mark(&line, '=') && !take_extension_value(&line)))
			return false;
	}
	*ret_size = size;
	return true;
}

/* The line that holds a chunk's size, or the empty one after its data. Returns 1 once taken. */
static int take_chunk_line(struct http_body *body, struct span *in, struct error *err)
{
	size_t limit = body->position == BODY_AT_CHUNK_END ? 2 : MAX_CHUNK_LINE;
	struct span window = SPAN(in->ptr, in->len < limit ? in->len : limit), line;
	int r = http_take_line(&window, &line, err);

	if (r == 0 && in->len >= limit)
		return malformed(err);
	if (r <= 0)
		return r;
	if (body->position == BODY_AT_CHUNK_END)
		body->position = BODY_AT_CHUNK_SIZE;
	else if (read_chunk_line(line, &body->remaining))
		body->position = body->remaining ? BODY_AT_DATA : BODY_AT_TRAILERS;
	else
		return malformed(err);
	span_take(in, line.len + 2, NULL);
	return 1;
}

struct http_body http_body_start(const struct http_message *message)
{
	struct http_body body = { .position = BODY_AT_DATA, .framing = message->framing };

	if (message->framing == HTTP_CHUNKED)
		body.position = BODY_AT_CHUNK_SIZE;
	else if (message->framing == HTTP_LENGTH)
		body.remaining = message->length;
	else if (message->framing == HTTP_UNTIL_CLOSE)
		body.remaining = UINT64_MAX;
	return body;
}

int http_body_read(struct http_body *body, struct span *in, struct span *ret_data,
		   struct http_fields *ret_trailers, struct error *err)
{
	while (body->position == BODY_AT_CHUNK_SIZE || body->position == BODY_AT_CHUNK_END) {
		int r = take_chunk_line(body, in, err);

		if (r <= 0)
			return r < 0 ? r : HTTP_BODY_WAIT;
	}

	if (body->position == BODY_AT_TRAILERS) {
		ssize_t len = http_parse_fields(*in, ret_trailers, err);

		if (len <= 0)
			return len < 0 ? (int)len : HTTP_BODY_WAIT;
		span_take(in, len, NULL);
		return HTTP_BODY_END;
	}

	if (body->remaining == 0) {
		ret_trailers->len = 0;
		return HTTP_BODY_END;
	}
	if (in->len == 0)
		return HTTP_BODY_WAIT;
	span_take(in, in->len < body->remaining ? in->len : body->remaining, ret_data);
	body->remaining -= ret_data->len;
	if (body->remaining == 0 && body->framing == HTTP_CHUNKED)
		body->position = BODY_AT_CHUNK_END;
	return HTTP_BODY_DATA;
}

void http_body_unread(struct http_body *body, size_t len)
{
	body->remaining += len;
	if (len > 0)
		body->position = BODY_AT_DATA;
}
