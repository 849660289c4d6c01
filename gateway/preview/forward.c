#include "gateway/preview/forward.h"

#include "gateway/preview/scrub.h"

#include <inttypes.h>

static const char *const withheld[] = {
	/* Credentials */
	"x-api-key", "x-access-token", TRAFFIC_HEADER, "proxy-authorization",
	/* About this connection */
	"connection", "keep-alive", "proxy-connection", "te", "trailer", "upgrade", "expect",
	"content-length", "transfer-encoding",
	/* Ours to say, since applications believe them */
	"host", "forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-port",
	"x-forwarded-proto", "x-real-ip",
	/* Behind CGI it would become HTTP_PROXY. */
	"proxy", NULL
};

bool forward_is_upgrade(const struct http_request *request)
{
	struct span protocol;

	return http_equal(request->method, "GET") && !http_has_body(&request->message) &&
	       !request->message.is_1_0 &&
	       http_find_field(&request->message.fields, "upgrade", &protocol) == 1 &&
	       http_equal(protocol, "websocket");
}

static int append_field(struct buf *out, struct span name, struct span value)
{
	return buf_printf(out, "%.*s: %.*s\r\n", SPAN_ARG(name), SPAN_ARG(value));
}

static int append_list(struct buf *out, const struct http_field *field,
		       int (*append_members)(struct buf *out, struct span list))
{
	auto_buf struct buf rest = { 0 };
	struct span value;

	if (append_members(&rest, field->value) < 0)
		return -ENOMEM;
	value = http_trim(buf_span(&rest));
	return value.len ? append_field(out, field->name, value) : 0;
}

static int forward_field(struct buf *out, const struct http_field *field)
{
	if (field->hop_by_hop || http_name_in(field->name, withheld))
		return 0;
	if (http_equal(field->name, "cookie"))
		return append_list(out, field, append_cookies);
	/* Such as Referer, or the original address as a proxy in front of us repeats it. */
	if (mentions_link(field->value))
		return 0;
	if (http_equal(field->name, "sec-websocket-protocol"))
		return append_list(out, field, append_subprotocols);
	return append_field(out, field->name, field->value);
}

static int append_framing(struct buf *out, const struct http_request *request)
{
	if (forward_is_upgrade(request))
		return buf_printf(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
	if (request->message.framing == HTTP_CHUNKED &&
	    buf_printf(out, "Transfer-Encoding: chunked\r\n") < 0)
		return -ENOMEM;
	if (request->message.framing == HTTP_LENGTH &&
	    buf_printf(out, "Content-Length: %" PRIu64 "\r\n", request->message.length) < 0)
		return -ENOMEM;
	return buf_printf(out, "Connection: close\r\n\r\n");
}

int forward_head(const struct http_request *request, const char *address, struct span key,
		 const char *id, struct buf *out)
{
	struct http_fields fields = request->message.fields;

	scrub_authorization(&fields, key, id);
	if (buf_printf(out, "%.*s ", SPAN_ARG(request->method)) < 0 ||
	    append_target(out, request) < 0 ||
	    buf_printf(out, " HTTP/1.1\r\nHost: %.*s\r\n", SPAN_ARG(request->authority)) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < fields.len; i++)
		if (forward_field(out, &fields.items[i]) < 0)
			return -ENOMEM;
	if (buf_printf(out,
		       "X-Forwarded-For: %s\r\nX-Forwarded-Host: %.*s\r\n"
		       "X-Forwarded-Proto: https\r\n",
		       address, SPAN_ARG(request->authority)) < 0)
		return -ENOMEM;
	return append_framing(out, request);
}

int forward_chunk(struct span bytes, struct buf *out)
{
	if (buf_printf(out, "%zx\r\n", bytes.len) < 0 || buf_append(out, bytes) < 0)
		return -ENOMEM;
	return buf_append(out, span_from("\r\n"));
}
