#include "gateway/credentials.h"

#include "lib/base64.h"

/* A browser can set no header on a WebSocket but this one. */
#define PROTOCOLS "sec-websocket-protocol"
#define TOKEN_PROTOCOL "sunaba.token."
#define NAMESPACE_PROTOCOL "sunaba.namespace."

static bool find_protocol(const struct http_fields *fields, const char *prefix, struct span *ret)
{
	struct span list, member;

	if (http_find_field(fields, PROTOCOLS, &list) != 1)
		return false;
	while (list.len > 0) {
		if (!span_take_until(&list, ',', &member))
			span_take(&list, list.len, &member);
		member = http_trim(member);
		if (http_take_prefix(&member, prefix)) {
			*ret = member;
			return true;
		}
	}
	return false;
}

static int read_credential(const struct http_fields *fields, struct buf *out, struct error *err)
{
	auto_buf struct buf decoded = { .secret = true };
	struct span text;
	int r;

	if (http_find_field(fields, "x-api-key", &text) == 1 ||
	    (http_find_field(fields, "authorization", &text) == 1 &&
	     http_take_prefix(&text, "Bearer ")))
		r = token_of_key(http_trim(text), out);
	else if (find_protocol(fields, TOKEN_PROTOCOL, &text))
		r = base64_decode_url(text, &decoded) ?: token_of_key(buf_span(&decoded), out);
	else
		return error_msg(err, EKEYREJECTED,
				 "send an API key in X-API-KEY, or a Kubernetes token as a bearer");
	if (r == -ENOMEM)
		return error_oom(err);
	return r < 0 ? error_msg(err, EKEYREJECTED, TOKEN_REJECTED) : 0;
}

static int read_namespace(const struct http_fields *fields, struct buf *out, struct error *err)
{
	struct span name;
	size_t n = http_find_field(fields, NAMESPACE_HEADER, &name);

	if (n == 0 && !find_protocol(fields, NAMESPACE_PROTOCOL, &name))
		return 0;
	if (buf_append(out, name) < 0 || buf_append_be(out, 1, '\0') < 0)
		return error_oom(err);
	if (n > 1 || !kube_is_name((const char *)buf_span(out).ptr))
		return error_msg(err, EINVAL, NAMESPACE_HEADER " is not the name of one namespace");
	return 0;
}

int credentials_read(const struct http_fields *fields, struct token_claims *claims,
		     struct error *err)
{
	claims->credential.secret = true;
	return read_credential(fields, &claims->credential, err)
		       ?: read_namespace(fields, &claims->namespace, err);
}
