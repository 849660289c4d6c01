#include "gateway/preview/scrub.h"

#include "gateway/tokens.h"
#include "lib/base64.h"
#include "lib/json_guard.h"
#include "lib/names.h"
#include "lib/text.h"

static bool take_member(struct span *list, uint8_t separator, struct span *ret)
{
	return list->len > 0 &&
	       (span_take_until(list, separator, ret) || span_take(list, list->len, ret));
}

static bool begins(struct span text, const char *prefix)
{
	return http_take_prefix(&text, prefix);
}

static struct span value_in(struct span list, uint8_t separator, const char *name)
{
	struct span member, found;

	while (take_member(&list, separator, &member)) {
		member = http_trim(member);
		if (span_take_until(&member, '=', &found) && span_equal(found, span_from(name)))
			return member;
	}
	return SPAN(NULL, 0);
}

static struct span parameters_of(const struct http_request *request)
{
	struct span query = request->query;

	span_take(&query, 1, NULL);
	return query;
}

struct span link_in_query(const struct http_request *request)
{
	return value_in(parameters_of(request), '&', PREVIEW_LINK_PARAMETER);
}

struct span link_in_cookie(const struct http_request *request)
{
	const struct http_fields *fields = &request->message.fields;
	struct span found = { 0 };

	for (size_t i = 0; i < fields->len && found.len == 0; i++)
		if (http_equal(fields->items[i].name, "cookie"))
			found = value_in(fields->items[i].value, ';', LINK_COOKIE);
	return found;
}

bool mentions_link(struct span text)
{
	while (text.len > 0) {
		if (!http_take_prefix(&text, PREVIEW_LINK_PARAMETER)) {
			span_take(&text, 1, NULL);
			continue;
		}
		http_skip_space(&text);
		if (begins(text, "=") || begins(text, "%3d"))
			return true;
	}
	return false;
}

/* The members that stay keep their bytes, and `lead` comes before the first of them. */
static int append_others(struct buf *out, const char *lead, struct span list, uint8_t separator,
			 bool (*is_withheld)(struct span member))
{
	struct span between = span_from(lead), member;

	while (take_member(&list, separator, &member)) {
		if (is_withheld(http_trim(member)))
			continue;
		if (buf_append(out, between) < 0 || buf_append(out, member) < 0)
			return -ENOMEM;
		between = SPAN(&separator, 1);
	}
	return 0;
}

int append_target(struct buf *out, const struct http_request *request)
{
	if (buf_append(out, request->path) < 0)
		return -ENOMEM;
	if (!mentions_link(request->query))
		return buf_append(out, request->query);
	return append_others(out, "?", parameters_of(request), '&', mentions_link);
}

int append_cookies(struct buf *out, struct span cookies)
{
	return append_others(out, "", cookies, ';', mentions_link);
}

static bool is_our_subprotocol(struct span name)
{
	return begins(name, "sunaba.token.") ||
	       begins(name, "base64url.bearer.authorization.k8s.io.");
}

int append_subprotocols(struct buf *out, struct span subprotocols)
{
	return append_others(out, "", subprotocols, ',', is_our_subprotocol);
}

static bool is_service_account_token(struct span token)
{
	auto_buf struct buf text = { .secret = true };
	auto_json json_t *claims = NULL;
	unsigned n_failures = json_failures();
	struct span payload;
	int r;

	if (!span_take_until(&token, '.', NULL) || !span_take_until(&token, '.', &payload))
		return false;
	r = base64_decode_url(payload, &text);
	if (r < 0 || text.len == 0)
		return r == -ENOMEM;
	claims = json_loadb((const char *)text.data, text.len, 0, NULL);
	return text_after(json_text(claims, "sub") ?: "", "system:serviceaccount:") ||
	       json_failures() != n_failures;
}

static bool is_sealed(struct span token, struct span key, const char *id,
		      enum token_purpose purpose)
{
	auto_claims struct token_claims claims = { .purpose = purpose, .id = id };

	return token_open(key, token, &claims) != -EKEYREJECTED;
}

/*
 * This goes by the form alone. To ask the API server would show it every application's tokens, and
 * let anonymous viewers keep it busy. What cannot be read for want of memory counts as ours.
 */
static bool is_ours(struct span value, struct span key, const char *id)
{
	/* An API key, and the tokens of EKS and OpenShift. */
	static const char *const prefixes[] = { API_KEY_PREFIX, "k8s-aws-v1.", "sha256~" };
	struct span token = value;

	if (span_take_until(&token, ' ', NULL))
		http_skip_space(&token);
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (begins(token, prefixes[i]))
			return true;
	return is_service_account_token(token) || is_sealed(token, key, id, TOKEN_ACCESS) ||
	       is_sealed(token, key, id, TOKEN_TRAFFIC);
}

void scrub_authorization(struct http_fields *fields, struct span key, const char *id)
{
	size_t kept = 0;

	for (size_t i = 0; i < fields->len; i++)
		if (!http_equal(fields->items[i].name, "authorization") ||
		    !is_ours(fields->items[i].value, key, id))
			fields->items[kept++] = fields->items[i];
	fields->len = kept;
}
