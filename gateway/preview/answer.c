#include "gateway/preview/answer.h"

#include "gateway/preview/scrub.h"

#define MAX_INTERIM 8

static const char *const withheld[] = {
	/* About this connection */
	"connection", "keep-alive", "proxy-connection", "proxy-authenticate", "trailer", "upgrade",
	"content-length", "transfer-encoding",
	/* These reach other previews, or other ports of this name. */
	"clear-site-data", "set-cookie2", "strict-transport-security", "alt-svc",
	/* With these, a browser would tell the guest the addresses of later visits. */
	"service-worker-allowed", "nel",
	/* An order to a proxy in front of us */
	"x-accel-redirect", "x-accel-expires", "x-sendfile", NULL
};

void answer_done(struct answer *answer)
{
	buf_done(&answer->input);
}

int answer_feed(struct answer *answer, struct span bytes)
{
	return buf_append(&answer->input, bytes);
}

static int read_head(struct answer *answer, struct http_response *ret, struct error *err)
{
	for (;;) {
		ssize_t len =
			http_parse_response(buf_span(&answer->input), answer->to_head, ret, err);

		if (len <= 0)
			return len < 0 ? (int)len : ANSWER_WAIT;
		buf_consume(&answer->input, len);
		if (ret->status >= 200 || ret->status == 101)
			break;
		if (++answer->n_interim > MAX_INTERIM)
			return error_msg(err, EBADMSG, "there are too many interim responses");
	}

	if (ret->status == 101) {
		if (!answer->to_upgrade)
			return error_msg(err, EBADMSG, "it changed protocols unasked");
		ret->message.framing = HTTP_UNTIL_CLOSE;
	}
	answer->body = http_body_start(&ret->message);
	answer->has_head = true;
	return ANSWER_HEAD;
}

int answer_read(struct answer *answer, struct http_response *ret_head, struct span *ret_data,
		struct error *err)
{
	struct span in = buf_span(&answer->input);
	struct http_fields trailers;
	int r;

	if (!answer->has_head)
		return read_head(answer, ret_head, err);
	r = http_body_read(&answer->body, &in, ret_data, &trailers, err);
	if (r < 0)
		return r;
	buf_consume(&answer->input, answer->input.len - in.len);
	return r == HTTP_BODY_DATA ? ANSWER_DATA : r == HTTP_BODY_END ? ANSWER_END : ANSWER_WAIT;
}

bool answer_ends_at_close(const struct answer *answer)
{
	return answer->has_head && answer->body.framing == HTTP_UNTIL_CLOSE;
}

/* Without a Domain attribute, a cookie goes back only to the host that set it (RFC 6265, 5.3). */
static struct span host_only(struct span cookie, uint8_t *out)
{
	struct span part, name;
	size_t len = 0;

	for (bool first = true; cookie.len > 0; first = false) {
		if (!span_take_until(&cookie, ';', &part))
			span_take(&cookie, cookie.len, &part);
		name = http_trim(part);
		if (!first && http_take_prefix(&name, "domain"))
			continue;
		if (!first)
			out[len++] = ';';
		memcpy(out + len, part.ptr, part.len);
		len += part.len;
	}
	return http_trim(SPAN(out, len));
}

int answer_filter(struct http_fields *fields, struct buf *store)
{
	size_t kept = 0, room = 1;
	uint8_t *out;

	/* All at once, so that it does not move under the values. */
	for (size_t i = 0; i < fields->len; i++)
		room += fields->items[i].value.len;
	out = buf_reserve(store, room);
	if (!out)
		return -ENOMEM;

	for (size_t i = 0; i < fields->len; i++) {
		struct http_field field = fields->items[i];

		if (field.hop_by_hop || http_name_in(field.name, withheld))
			continue;
		if (http_name_in(field.name, HTTP_NAMES("set-cookie"))) {
			if (mentions_link(field.value))
				continue;
			field.value = host_only(field.value, out);
			out += field.value.ptr - out + field.value.len;
		}
		fields->items[kept++] = field;
	}
	fields->len = kept;
	return 0;
}

/* Previews are of one site, so they share a browser's cache, and a hit there never reaches us. */
void answer_confine(struct http_fields *fields)
{
	http_remove_fields(
		fields, HTTP_NAMES("access-control-allow-origin", "cross-origin-resource-policy"));
	http_add_field(fields, "Cross-Origin-Resource-Policy", span_from("same-origin"));
	http_add_field(fields, "Content-Security-Policy", span_from("frame-ancestors 'self'"));
}
