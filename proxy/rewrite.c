#include "proxy/rewrite.h"

/* Stops at a failure, so that a run of additions is checked once, and leaves no gap. */
struct writer {
	struct buf *out;
	int result;
};

/* Reserves once for all the parts. */
static void put_parts(struct writer *writer, const struct span *parts, size_t n_parts)
{
	size_t len = 0;
	uint8_t *room;

	for (size_t i = 0; i < n_parts; i++)
		len += parts[i].len;
	room = writer->result == 0 ? buf_reserve(writer->out, len) : NULL;
	if (!room) {
		writer->result = -ENOMEM;
		return;
	}
	for (size_t i = 0; i < n_parts; i++)
		if (parts[i].len)
			room = mempcpy(room, parts[i].ptr, parts[i].len);
	buf_commit(writer->out, len);
}

#define put(writer, ...)                                        \
	put_parts(writer, (const struct span[]){ __VA_ARGS__ }, \
		  ARRAY_SIZE(((const struct span[]){ __VA_ARGS__ })))
#define TEXT(literal) SPAN(literal, sizeof(literal) - 1)

struct digits {
	char text[20];
};

static struct span format_number(struct digits *digits, uint64_t value, unsigned base)
{
	char *end = digits->text + sizeof(digits->text), *at = end;

	do
		*--at = "0123456789abcdef"[value % base];
	while (value /= base);
	return SPAN(at, end - at);
}

#define NUMBER(value, base) format_number(&(struct digits){ 0 }, value, base)

static void put_fields(struct writer *writer, const struct http_fields *fields)
{
	for (size_t i = 0; i < fields->len; i++)
		put(writer, fields->items[i].name, TEXT(": "), fields->items[i].value,
		    TEXT("\r\n"));
}

static void put_framing(struct writer *writer, const struct http_message *message, bool chunked)
{
	if (chunked)
		put(writer, TEXT("Transfer-Encoding: chunked\r\n"));
	else if (message->has_length)
		put(writer, TEXT("Content-Length: "), NUMBER(message->length, 10), TEXT("\r\n"));
}

int rewrite_request(const struct http_request *request, struct buf *out)
{
	struct writer writer = { out, 0 };

	put(&writer, request->method, TEXT(" "), request->path, request->query,
	    TEXT(" HTTP/1.1\r\nHost: "), request->authority, TEXT("\r\n"));
	put_fields(&writer, &request->message.fields);
	put_framing(&writer, &request->message, request->message.framing == HTTP_CHUNKED);
	put(&writer, TEXT("\r\n"));
	return writer.result;
}

int rewrite_response(const struct http_response *response, bool chunked, bool close,
		     struct buf *out)
{
	struct writer writer = { out, 0 };

	put(&writer, TEXT("HTTP/1.1 "), NUMBER(response->status, 10), TEXT(" "), response->reason,
	    TEXT("\r\n"));
	put_fields(&writer, &response->message.fields);
	if (response->status >= 200 && response->status != 204)
		put_framing(&writer, &response->message, chunked);
	put(&writer, close ? TEXT("Connection: close\r\n\r\n") : TEXT("\r\n"));
	return writer.result;
}

int rewrite_data(struct span data, bool chunked, struct buf *out)
{
	struct writer writer = { out, 0 };

	if (!chunked || data.len == 0)
		return buf_append(out, data);
	put(&writer, NUMBER(data.len, 16), TEXT("\r\n"), data, TEXT("\r\n"));
	return writer.result;
}

int rewrite_last_chunk(const struct http_fields *trailers, struct buf *out)
{
	struct writer writer = { out, 0 };

	put(&writer, TEXT("0\r\n"));
	put_fields(&writer, trailers);
	put(&writer, TEXT("\r\n"));
	return writer.result;
}
