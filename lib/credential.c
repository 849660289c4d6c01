#include "lib/credential.h"

#include "lib/text.h"

#include <strings.h>

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const char *const kind_names[] = { [CREDENTIAL_HEADER] = "header",
					  [CREDENTIAL_BASIC] = "basic",
					  [CREDENTIAL_QUERY] = "query",
					  [CREDENTIAL_AWS] = "aws" };

/* They frame or route a request, or are the proxy's to write. */
static const char *const reserved_headers[] = {
	"accept-encoding",  "connection", "content-length",    "expect",  "host",   "keep-alive",
	"proxy-connection", "te",	  "transfer-encoding", "trailer", "upgrade"
};

int credential_check_field(enum credential_kind kind, const char *field, struct error *err)
{
	bool header = kind == CREDENTIAL_HEADER;
	size_t len = strspn(field, ALPHANUMERIC "-_.");

	if (len == 0 || len > CREDENTIAL_MAX_FIELD || field[len])
		return error_msg(
			err, EINVAL, "\"%.64s\" is not the name of a %s: write it as in %s", field,
			header ? "header" : "query parameter", header ? "X-Api-Key" : "api_key");
	for (size_t i = 0; header && i < ARRAY_SIZE(reserved_headers); i++)
		if (strcasecmp(field, reserved_headers[i]) == 0)
			return error_msg(err, EINVAL, "the header %s cannot carry a credential",
					 field);
	return 0;
}

int credential_trim_value(struct span value, struct span *ret, struct error *err)
{
	if (value.len >= 3 && memcmp(value.ptr, "\xef\xbb\xbf", 3) == 0)
		span_take(&value, 3, NULL);
	if (value.len > 0 && value.ptr[value.len - 1] == '\n')
		value.len -= value.len > 1 && value.ptr[value.len - 2] == '\r' ? 2 : 1;

	if (value.len == 0)
		return error_msg(err, EINVAL, "the token is empty");
	if (value.len > CREDENTIAL_MAX_VALUE)
		return error_msg(err, EINVAL, "the token is longer than %d bytes",
				 CREDENTIAL_MAX_VALUE);
	for (size_t i = 0; i < value.len; i++)
		if (value.ptr[i] < ' ' || value.ptr[i] > '~')
			return error_msg(err, EINVAL,
					 "the token holds a line break, a control character or a "
					 "byte outside ASCII");
	*ret = value;
	return 0;
}

/* A value that is absent stays NULL. */
static bool take_value(json_t *json, const char *key, const char **ret)
{
	json_t *value = json_at(json, key);
	struct span whole = SPAN(json_string_value(value), json_string_length(value)),
		    trimmed = { 0 };

	if (!value)
		return true;
	if (credential_trim_value(whole, &trimmed, NULL) < 0 || trimmed.len != whole.len)
		return false;
	*ret = json_string_value(value);
	return true;
}

static bool has_more_values(const json_t *more)
{
	json_t *header;
	size_t i;

	json_array_foreach(more, i, header) {
		const char *prefix, *secret = NULL;

		if (!take_value(header, "prefix", &prefix) ||
		    !take_value(header, "secret", &secret) || !secret)
			return false;
	}
	return true;
}

/* Returns why the credential cannot be sent, or NULL. */
static const char *take_values(json_t *json, struct credential *credential)
{
	if (!take_value(json, "prefix", &credential->prefix) ||
	    !take_value(json, "user", &credential->user) ||
	    !take_value(json, "secret", &credential->secret) ||
	    !take_value(json, "sessionToken", &credential->session_token) ||
	    !take_value(json, "region", &credential->region) ||
	    !take_value(json, "service", &credential->service) ||
	    !has_more_values(credential->more))
		return "its value cannot be sent in a request";
	if (!credential->secret || (!credential->user && !credential->field))
		return "it was not supplied";
	if (credential->kind == CREDENTIAL_BASIC && strchr(credential->user, ':'))
		return "its user name has a colon";
	credential->expires_ms = json_int(json, "expires");
	return NULL;
}

static int parse_kind(json_t *json, struct credential *credential, struct error *err)
{
	size_t kind = 0;

	while (kind < ARRAY_SIZE(kind_names) &&
	       !text_equal(json_text(json, "kind"), kind_names[kind]))
		kind++;
	if (kind == ARRAY_SIZE(kind_names))
		return error_msg(err, EINVAL, "its kind is unknown");
	credential->kind = kind;
	if (kind != CREDENTIAL_HEADER && kind != CREDENTIAL_QUERY)
		return 0;
	credential->field = json_text(json, "field") ?: "";
	return credential_check_field(kind, credential->field, err);
}

static int parse_more(json_t *json, struct credential *credential, struct error *err)
{
	const json_t *more = json_at(json, "more"), *header;
	size_t i;
	int r;

	if (more && (credential->kind != CREDENTIAL_HEADER || !json_is_array(more) ||
		     json_array_size(more) >= CREDENTIAL_MAX_HEADERS))
		return error_msg(err, EINVAL, "it cannot have those further headers");
	json_array_foreach(more, i, header)
		if ((r = json_check_keys(header, JSON_KEYS("field", "prefix", "secret"), err)) <
			    0 ||
		    (r = credential_check_field(CREDENTIAL_HEADER, json_text(header, "field") ?: "",
						err)) < 0)
			return r;
	credential->more = more;
	return 0;
}

int credential_parse(json_t *json, struct credential *ret, struct error *err)
{
	struct credential bare = { .name = json_text(json, "name") }, whole;
	int r = json_check_keys(json,
				JSON_KEYS("name", "unavailable", "kind", "field", "prefix", "user",
					  "secret", "sessionToken", "region", "service", "more",
					  "expires"),
				err);

	if (r < 0 || (r = parse_kind(json, &bare, err)) < 0 ||
	    (r = parse_more(json, &bare, err)) < 0)
		return r;
	if (text_empty(bare.name))
		return error_msg(err, EINVAL, "it has no name");
	whole = bare;
	bare.unavailable = json_at(json, "unavailable") ? json_text(json, "unavailable") ?: ""
							: take_values(json, &whole);
	*ret = bare.unavailable ? bare : whole;
	return 0;
}

static bool same(const char *a, const char *b)
{
	return a == b || text_equal(a, b);
}

bool credential_equal(const struct credential *a, const struct credential *b)
{
	return a->kind == b->kind && same(a->field, b->field) && same(a->prefix, b->prefix) &&
	       same(a->user, b->user) && same(a->secret, b->secret) &&
	       same(a->session_token, b->session_token) && same(a->region, b->region) &&
	       same(a->service, b->service) && (a->more == b->more || json_equal(a->more, b->more));
}
