#include "proxy/keys.h"

#include "proxy/encode.h"
#include "proxy/guard.h"
#include "proxy/path.h"

/* Where APIs commonly take a key. Those that the host's rules declare count too. */
static const char *const key_fields[] = { "authorization",
					  "api-key",
					  "apikey",
					  "cookie",
					  "private-token",
					  "x-amz-s3session-token",
					  "x-amz-security-token",
					  "x-api-key",
					  "x-auth-token",
					  "x-goog-api-key",
					  NULL };

static const char *const key_parameters[] = { "access_token", "api_key", "apikey", "private_token",
					      NULL };

/* These name the signer of a URL. */
static const char *const signer_parameters[] = { "awsaccesskeyid", "googleaccessid",
						 "x-amz-credential", "x-goog-credential", NULL };

/* The fields and parameters that carry the host's credentials. Each list ends in NULL. */
struct declared {
	const char *fields[EGRESS_MAX_RULES * CREDENTIAL_MAX_HEADERS + 1];
	const char *parameters[EGRESS_MAX_RULES + 2];
};

static void find_declared(const struct egress *egress, const char *host, struct declared *ret)
{
	size_t n_fields = 0, n_parameters = 0, j;
	const json_t *header;

	for (size_t i = 0; i < egress->n_rules; i++) {
		const struct credential *credential = &egress->rules[i].credential;

		if (!credential->field || !egress_rule_has_host(&egress->rules[i], host))
			continue;
		if (credential->kind == CREDENTIAL_QUERY) {
			ret->parameters[n_parameters++] = credential->field;
			continue;
		}
		ret->fields[n_fields++] = credential->field;
		json_array_foreach(credential->more, j, header)
			ret->fields[n_fields++] = json_text(header, "field");
	}
	ret->fields[n_fields] = NULL;
	/* Google takes the same key under a name that is too common to refuse everywhere. */
	if (http_name_in(span_from("x-goog-api-key"), ret->fields))
		ret->parameters[n_parameters++] = "key";
	ret->parameters[n_parameters] = NULL;
}

/* The value is an access key id, perhaps with a scope after a slash. */
static bool is_own_signer(struct span value, const struct credential *credential)
{
	uint8_t decoded[256];
	struct span key = SPAN(decoded, query_decode(value, decoded, sizeof(decoded))), rest = key;

	span_take_until(&rest, '/', &key);
	return credential->kind == CREDENTIAL_AWS && span_equal(key, span_from(credential->user));
}

/* AWS's query APIs act on a GET too. */
static bool is_download(const struct http_request *request)
{
	return http_name_in(request->method, HTTP_NAMES("get", "head")) &&
	       !http_has_body(&request->message) && !guard_describe(request).overrides_method &&
	       !query_has_parameter(request->query, HTTP_NAMES("action")) &&
	       !http_has_field(&request->message.fields, HTTP_NAMES("upgrade", "x-amz-target"));
}

/* A form can carry a key that counts in place of the URL's. */
static bool posts_form(const struct http_request *request)
{
	const struct http_fields *fields = &request->message.fields;

	return http_equal(request->method, "POST") &&
	       (http_field_begins(fields, "content-type", "multipart/form-data") ||
		http_field_begins(fields, "content-type", "application/x-www-form-urlencoded"));
}

int keys_check(const struct egress *egress, const char *host, const struct credential *credential,
	       const struct http_request *request, struct error *err)
{
	struct span rest = request->query;
	bool presigned, foreign;
	struct parameter parameter;
	struct declared declared;

	if (rest.len == 0)
		return 0;
	find_declared(egress, host, &declared);
	/* Azure's form names no signer. */
	presigned = foreign = query_has_parameter(rest, HTTP_NAMES("sig")) &&
			      query_has_parameter(rest, HTTP_NAMES("sv"));
	while (query_take(&rest, QUERY_ANY_SEPARATOR, &parameter)) {
		if (query_name_in(parameter.name, signer_parameters)) {
			presigned = true;
			foreign |= !is_own_signer(parameter.value, credential);
		} else if (query_name_in(parameter.name, key_parameters) &&
			   !query_name_in(parameter.name, declared.parameters)) {
			return error_msg(
				err, EACCES,
				"the host %s has a credential, so a key in the query is refused",
				host);
		}
	}
	foreign |= presigned && posts_form(request);
	/* Registries send their clients to such URLs, so downloads have to work. */
	if (foreign && !is_download(request))
		return error_msg(
			err, EACCES,
			"the host %s has a credential, so a URL that another key presigned "
			"may only download",
			host);
	return presigned;
}

int keys_remove(const struct egress *egress, const char *host, struct http_request *request,
		struct keys_text *text)
{
	struct parameter parameter;
	struct declared declared;

	find_declared(egress, host, &declared);
	http_remove_fields(&request->message.fields, key_fields);
	http_remove_fields(&request->message.fields, declared.fields);
	if (!declared.parameters[0])
		return 0;

	text->query.secret = true;
	while (query_take(&request->query, QUERY_ANY_SEPARATOR, &parameter))
		if (!query_name_in(parameter.name, declared.parameters) &&
		    buf_append(&text->query, parameter.whole) < 0)
			return -ENOMEM;
	if (text->query.len)
		text->query.data[0] = '?';
	request->query = buf_span(&text->query);
	return 0;
}

static int add_parameter(const struct credential *credential, struct http_request *request,
			 struct buf *query)
{
	const char *before = query->len == 0 ? "?" : query->len == 1 ? "" : "&";

	if (buf_printf(query, "%s%s=", before, credential->field) < 0 ||
	    encode_percent(span_from(credential->secret), "", query) < 0)
		return -ENOMEM;
	request->query = buf_span(query);
	return 0;
}

static int add_more(const struct credential *credential, struct http_request *request,
		    struct keys_text *text)
{
	const json_t *header;
	size_t i;

	json_array_foreach(credential->more, i, header) {
		struct buf *value = &text->more[i];

		value->secret = true;
		if (buf_append(value, span_from(json_text(header, "prefix") ?: "")) < 0 ||
		    buf_append(value, span_from(json_text(header, "secret"))) < 0)
			return -ENOMEM;
		http_add_secret(&request->message.fields, json_text(header, "field"),
				buf_span(value));
	}
	return 0;
}

int keys_add(const struct credential *credential, struct http_request *request,
	     struct keys_text *text)
{
	bool basic = credential->kind == CREDENTIAL_BASIC;
	struct buf *value = &text->value;

	if (credential->kind == CREDENTIAL_QUERY)
		return add_parameter(credential, request, &text->query);
	value->secret = true;
	if (buf_append(value, span_from(basic ? "Basic " : credential->prefix ?: "")) < 0 ||
	    (basic ? encode_basic(credential->user, credential->secret, value)
		   : buf_append(value, span_from(credential->secret))) < 0)
		return -ENOMEM;
	http_add_secret(&request->message.fields, basic ? "Authorization" : credential->field,
			buf_span(value));
	return add_more(credential, request, text);
}

void keys_text_done(struct keys_text *text)
{
	buf_done(&text->query);
	buf_done(&text->value);
	for (size_t i = 0; i < ARRAY_SIZE(text->more); i++)
		buf_done(&text->more[i]);
}
