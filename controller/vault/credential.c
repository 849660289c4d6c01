#include "controller/vault/credential.h"

#include "controller/egress/idna.h"
#include "lib/credential.h"
#include "lib/egress.h"
#include "lib/text.h"

#include <openssl/sha.h>
#include <strings.h>

#define OWN_DOMAIN "sunaba.dev"
#define PLACEHOLDER_BYTES 16
#define MAX_TEXT 1024
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZ" LOWER DIGITS

/* Adds to the compiled credential. The message starts with a field of the kind's spec. */
typedef int kind_fn(const json_t *spec, json_t *out, struct error *err);

/* Takes the reference to value. */
static int put(json_t *object, const char *key, json_t *value, struct error *err)
{
	return json_object_set_new(object, key, value) < 0 ? error_oom(err) : 0;
}

static int within(const char *field, int r, struct error *err)
{
	return r < 0 ? error_msg(err, r, "%s.%s", field, err->message) : 0;
}

static bool consists_of(const char *text, const char *alphabet)
{
	return !text_empty(text) && !text[strspn(text, alphabet)];
}

static bool is_plain(const char *text)
{
	for (const char *c = text; c && *c; c++)
		if (*c < ' ' || *c > '~')
			return false;
	return !text_empty(text) && strlen(text) <= MAX_TEXT;
}

/* Copies those of the fields that are present and not empty. */
static int copy_texts(const json_t *spec, const char *const *fields, json_t *to, struct error *err)
{
	for (; *fields; fields++) {
		const char *text = json_text(spec, *fields);

		if (!json_at(spec, *fields) || text_equal(text, ""))
			continue;
		if (!is_plain(text))
			return error_msg(err, EINVAL, "%s: must be printable ASCII, up to %d bytes",
					 *fields, MAX_TEXT);
		if (put(to, *fields, json_string(text), err) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int require(const json_t *object, const char *field, struct error *err)
{
	return json_at(object, field) ? 0 : error_msg(err, EINVAL, "%s: is required", field);
}

/* Returns 1 for the second choice, and 0 for the first, which is the default. */
static int choose(const json_t *spec, const char *field, const char *first, const char *second,
		  struct error *err)
{
	const char *choice = json_at(spec, field) ? json_text(spec, field) : first;

	if (text_equal(choice, first) || text_equal(choice, second))
		return text_equal(choice, second);
	return error_msg(err, EINVAL, "%s: must be %s or %s", field, first, second);
}

static int take_reference(const json_t *spec, const char *field, json_t *to, const char *as,
			  struct error *err)
{
	const char *name = json_text(spec, field, "name"), *key = json_text(spec, field, "key");

	if (!is_plain(name) || !is_plain(key))
		return error_msg(err, EINVAL, "%s: needs a name and a key", field);
	return put(to, as, json_pack("{ss ss}", "name", name, "key", key), err);
}

static int take_secret(const json_t *spec, json_t *out, const char *as, struct error *err)
{
	int r = take_reference(spec, "secretKeyRef", json_at(out, "stored"), as, err);

	return r < 0 ? r
		     : put(json_at(out, "form"), "name",
			   json_sprintf("%s/%s", json_text(spec, "secretKeyRef", "name"),
					json_text(spec, "secretKeyRef", "key")),
			   err);
}

/* Takes the reference to form. */
static int send_as(json_t *out, json_t *form, struct error *err)
{
	return json_object_update_new(json_at(out, "form"), form) < 0 ? error_oom(err) : 0;
}

static int send_as_bearer(json_t *out, struct error *err)
{
	return send_as(out,
		       json_pack("{ss ss ss}", "kind", "header", "field", "Authorization", "prefix",
				 "Bearer "),
		       err);
}

static int send_as_aws(const json_t *spec, json_t *out, struct error *err)
{
	static const char *const scope[] = { "region", "service", NULL };

	for (const char *const *field = scope; *field; field++)
		if (json_at(spec, *field) &&
		    !consists_of(json_text(spec, *field), LOWER DIGITS "-"))
			return error_msg(err, EINVAL, "%s: write it as in %s", *field,
					 field == scope ? "eu-west-1" : "s3");
	return copy_texts(spec, scope, json_at(out, "form"), err)
		       ?: send_as(out, json_pack("{ss}", "kind", "aws"), err);
}

static int send_in_field(const json_t *spec, enum credential_kind kind, json_t *out,
			 struct error *err)
{
	const char *name = json_text(spec, "name") ?: "";
	int r = credential_check_field(kind, name, err);

	if (r < 0)
		return error_wrap(err, r, "name");
	return send_as(out,
		       json_pack("{ss ss}", "kind", kind == CREDENTIAL_HEADER ? "header" : "query",
				 "field", name),
		       err);
}

static int compile_bearer(const json_t *spec, json_t *out, struct error *err)
{
	return send_as_bearer(out, err) ?: take_secret(spec, out, "secret", err);
}

static int compile_header(const json_t *spec, json_t *out, struct error *err)
{
	int r = send_in_field(spec, CREDENTIAL_HEADER, out, err);

	if (r == 0)
		r = copy_texts(spec, JSON_KEYS("prefix"), json_at(out, "form"), err);
	return r < 0 ? r : take_secret(spec, out, "secret", err);
}

static bool is_sent(const json_t *form, const char *field)
{
	const json_t *header;
	size_t i;

	json_array_foreach(json_at(form, "more"), i, header)
		if (strcasecmp(json_text(header, "field"), field) == 0)
			return true;
	return strcasecmp(json_text(form, "field"), field) == 0;
}

static int add_header(const json_t *spec, size_t index, json_t *out, struct error *err)
{
	const char *name = json_text(spec, "name") ?: "";
	json_t *form = json_at(out, "form");
	auto_json json_t *header = json_pack("{ss}", "field", name);
	char as[CREDENTIAL_SLOT_SIZE];
	int r = credential_check_field(CREDENTIAL_HEADER, name, err);

	if (r < 0)
		return error_wrap(err, r, "name");
	if (is_sent(form, name))
		return error_msg(err, EINVAL, "name: the header %s is given twice", name);
	if (!json_at(form, "more"))
		json_object_set_new(form, "more", json_array());
	if (json_array_append(json_at(form, "more"), header) < 0)
		return error_oom(err);
	credential_slot(as, index - 1);
	return copy_texts(spec, JSON_KEYS("prefix"), header, err)
		       ?: take_reference(spec, "secretKeyRef", json_at(out, "stored"), as, err);
}

static int compile_headers(const json_t *headers, json_t *out, struct error *err)
{
	const json_t *header;
	size_t i;

	if (json_array_size(headers) < 1 || json_array_size(headers) > CREDENTIAL_MAX_HEADERS)
		return error_msg(err, EINVAL, ": must have from 1 to %d headers",
				 CREDENTIAL_MAX_HEADERS);
	json_array_foreach(headers, i, header) {
		int r = i ? add_header(header, i, out, err) : compile_header(header, out, err);

		if (r < 0)
			return error_msg(err, r, "[%zu].%s", i, err->message);
	}
	return 0;
}

static int compile_query(const json_t *spec, json_t *out, struct error *err)
{
	return send_in_field(spec, CREDENTIAL_QUERY, out, err)
		       ?: take_secret(spec, out, "secret", err);
}

static int compile_basic(const json_t *spec, json_t *out, struct error *err)
{
	const char *user = json_text(spec, "username");
	int r;

	if (!json_at(spec, "username") == !json_at(spec, "usernameKeyRef"))
		return error_msg(err, EINVAL, "username: give either this or usernameKeyRef");
	if (json_at(spec, "username") && (!is_plain(user) || strchr(user, ':')))
		return error_msg(err, EINVAL, "username: must be printable ASCII, with no colon");
	r = send_as(out, json_pack("{ss ss*}", "kind", "basic", "user", user), err);
	if (r == 0 && !user)
		r = take_reference(spec, "usernameKeyRef", json_at(out, "stored"), "user", err);
	return r < 0 ? r : take_secret(spec, out, "secret", err);
}

static int compile_aws(const json_t *spec, json_t *out, struct error *err)
{
	const char *name = json_text(spec, "secretRef", "name");
	int r;

	if (!is_plain(name))
		return error_msg(err, EINVAL, "secretRef: needs a name");
	r = put(out, "stored",
		json_pack("{s{ss ss} s{ss ss} s{ss ss sb}}", "user", "name", name, "key",
			  "AWS_ACCESS_KEY_ID", "secret", "name", name, "key",
			  "AWS_SECRET_ACCESS_KEY", "sessionToken", "name", name, "key",
			  "AWS_SESSION_TOKEN", "optional", true),
		err);
	if (r == 0)
		r = put(json_at(out, "form"), "name", json_string(name), err);
	return r < 0 ? r : send_as_aws(spec, out, err);
}

/* The URL is written afresh, so that no other host or path can be read into it. */
static int parse_endpoint(const char *url, json_t **ret, struct error *err)
{
	const char *authority = text_after(url, "https://"), *target;
	auto_free char *path = NULL;
	char host[HOSTNAME_SIZE];
	struct span port_text, name;
	uint64_t port = 443;
	int r;

	if (!authority || strlen(url) > MAX_TEXT)
		return error_msg(err, EINVAL,
				 "must be an HTTPS URL, as in https://login.example.com/token");
	target = authority + strcspn(authority, "/");
	name = port_text = SPAN(authority, target - authority);
	if (memchr(name.ptr, '@', name.len))
		return error_msg(err, EINVAL, "must have no user name or password");
	if (span_take_until(&port_text, ':', &name) &&
	    (text_to_uint(port_text, UINT16_MAX, &port) < 0 || port == 0))
		return error_msg(err, EINVAL, "must have a host name, and a port from 1 to 65535");
	r = idna_parse_pattern(name, host, NULL);
	if (r == -ENOMEM)
		return error_oom(err);
	if (r < 0 || *host == '*')
		return error_msg(
			err, EINVAL,
			"must have a host name, as in login.example.com, and not an address");

	target = *target ? target : "/";
	path = strndup(target, strcspn(target, "?"));
	if (!path)
		return error_oom(err);
	if (!consists_of(path, ALPHANUMERIC "/-._~:@") || egress_check_path(path, NULL) < 0 ||
	    !consists_of(target, ALPHANUMERIC "/-._~:@?=&%+"))
		return error_msg(err, EINVAL, "must have a plain path, as in /oauth2/token");
	*ret = json_pack("{ss sI ss so}", "host", host, "port", (json_int_t)port, "path", path,
			 "url", json_sprintf("https://%s:%u%s", host, (unsigned)port, target));
	return *ret ? 0 : error_oom(err);
}

static int take_endpoint(const char *field, const char *url, json_t *grant, struct error *err)
{
	json_t *endpoint;
	int r = parse_endpoint(url ?: "", &endpoint, err);

	return r < 0 ? error_wrap(err, r, "%s", field) : put(grant, "endpoint", endpoint, err);
}

/* RFC 6749, 3.3 */
static int take_scopes(const json_t *spec, json_t *grant, struct error *err)
{
	auto_buf struct buf joined = { 0 };
	const json_t *item;
	size_t i;

	json_array_foreach(json_at(spec, "scopes"), i, item) {
		const char *scope = json_string_value(item);

		if (!is_plain(scope) || strpbrk(scope, " \"\\"))
			return error_msg(err, EINVAL,
					 "scopes[%zu]: write one scope in each item, in ASCII", i);
		if (buf_printf(&joined, "%s%s", i ? " " : "", scope) < 0)
			return error_oom(err);
	}
	return joined.len ? put(grant, "scope",
				json_stringn((const char *)buf_span(&joined).ptr, joined.len), err)
			  : 0;
}

static json_t *add_grant(json_t *out, const char *type)
{
	json_object_set_new(out, "grant", json_pack("{ss}", "type", type));
	return json_at(out, "grant");
}

static int compile_oauth2(const json_t *spec, json_t *out, struct error *err)
{
	json_t *grant = add_grant(out, GRANT_OAUTH2);
	int r = choose(spec, "clientAuthentication", "Basic", "Post", err);

	if (r >= 0)
		r = put(grant, "post", json_boolean(r), err);
	if (r == 0)
		r = take_endpoint("tokenURL", json_text(spec, "tokenURL"), grant, err);
	if (r == 0)
		r = copy_texts(spec, JSON_KEYS("clientID", "audience"), grant, err);
	if (r == 0)
		r = require(grant, "clientID", err);
	if (r == 0)
		r = take_scopes(spec, grant, err);
	if (r == 0)
		r = send_as_bearer(out, err);
	return r < 0 ? r : take_secret(spec, out, "clientSecret", err);
}

static int take_id(const json_t *spec, const char *field, const char *alphabet, json_t *grant,
		   struct error *err)
{
	const json_t *value = json_at(spec, field);
	auto_json json_t *id = json_integer_value(value) > 0
				       ? json_sprintf("%lld", json_integer_value(value))
				       : json_incref((json_t *)value);

	if (!consists_of(json_string_value(id), alphabet) || json_string_length(id) > 64)
		return error_msg(err, EINVAL, "%s: write it as in 123456", field);
	return put(grant, field, take_ptr(&id), err);
}

/* GitHub reads an empty one as all that the installation has. */
static int take_narrowing(const json_t *spec, const char *field, json_t *grant, struct error *err)
{
	json_t *value = json_at(spec, field);

	if (!value)
		return 0;
	if (json_array_size(value) + json_object_size(value) == 0)
		return error_msg(err, EINVAL, "%s: must have an item, or be left out", field);
	return put(grant, field, json_incref(value), err);
}

static int take_installation(const json_t *spec, json_t *grant, struct error *err)
{
	const char *api = json_text(spec, "apiURL") ?: "https://api.github.com";
	auto_free char *url = NULL;
	int r = take_id(spec, "installationID", DIGITS, grant, err);

	if (r < 0)
		return r;
	if (strchr(api, '?'))
		return error_msg(err, EINVAL, "apiURL: must have no query");
	url = text_format("%s%sapp/installations/%s/access_tokens", api,
			  *api && api[strlen(api) - 1] == '/' ? "" : "/",
			  json_text(grant, "installationID"));
	return url ? take_endpoint("apiURL", url, grant, err) : error_oom(err);
}

static int compile_github_app(const json_t *spec, json_t *out, struct error *err)
{
	json_t *grant = add_grant(out, GRANT_GITHUB_APP);
	int r = choose(spec, "sendAs", "Bearer", "Basic", err);

	if (r == 1)
		r = send_as(out, json_pack("{ss ss}", "kind", "basic", "user", "x-access-token"),
			    err);
	else if (r == 0)
		r = send_as_bearer(out, err);
	if (r == 0)
		r = take_id(spec, "appID", ALPHANUMERIC ".", grant, err);
	if (r == 0)
		r = take_installation(spec, grant, err);
	if (r == 0)
		r = take_narrowing(spec, "repositories", grant, err);
	if (r == 0)
		r = take_narrowing(spec, "permissions", grant, err);
	return r < 0 ? r : take_secret(spec, out, "privateKey", err);
}

static int compile_exchange(const json_t *spec, json_t *out, struct error *err)
{
	json_t *grant = add_grant(out, GRANT_EXCHANGE);
	int r = take_endpoint("tokenURL", json_text(spec, "tokenURL"), grant, err);

	if (r == 0)
		r = copy_texts(spec, JSON_KEYS("audience", "resource"), grant, err);
	if (r == 0)
		r = take_scopes(spec, grant, err);
	return r < 0 ? r : send_as_bearer(out, err);
}

static int compile_role(const json_t *spec, json_t *out, struct error *err)
{
	json_t *grant = add_grant(out, GRANT_AWS_ROLE);
	const char *region = json_text(spec, "region");
	auto_free char *usual =
		text_format("https://sts.%s%samazonaws.com%s", region ?: "", region ? "." : "",
			    text_after(region ?: "", "cn-") ? ".cn" : "");
	int r = usual ? send_as_aws(spec, out, err) : error_oom(err);

	if (r == 0 && !text_after(json_text(spec, "roleARN") ?: "", "arn:"))
		r = error_msg(err, EINVAL,
			      "roleARN: write it as in arn:aws:iam::123456789012:role/reader");
	if (r == 0)
		r = copy_texts(spec, JSON_KEYS("roleARN"), grant, err);
	return r < 0 ? r : take_endpoint("stsURL", json_text(spec, "stsURL") ?: usual, grant, err);
}

static int compile_workload_identity(const json_t *spec, json_t *out, struct error *err)
{
	const json_t *exchange = json_at(spec, "tokenExchange"), *role = json_at(spec, "aws");
	const char *audience = json_text(spec, "audience") ?: role ? "sts.amazonaws.com" : NULL;
	int r;

	if (exchange && role)
		return error_msg(err, EINVAL, "aws: give either this or tokenExchange");
	/* With none, the token would be for the API server. */
	if (!is_plain(audience))
		return error_msg(err, EINVAL, "audience: is required, in printable ASCII");
	if (strcasestr(audience, OWN_DOMAIN))
		return error_msg(err, EINVAL, "audience: those of " OWN_DOMAIN " are reserved");
	if (exchange)
		r = within("tokenExchange", compile_exchange(exchange, out, err), err);
	else if (role)
		r = within("aws", compile_role(role, out, err), err);
	else
		r = add_grant(out, GRANT_POD_TOKEN) ? send_as_bearer(out, err) : error_oom(err);
	return r < 0 ? r : put(json_at(out, "grant"), "podAudience", json_string(audience), err);
}

static const struct kind {
	const char *field;
	kind_fn *compile;
} kinds[] = {
	{ "bearer", compile_bearer },
	{ "header", compile_header },
	{ "headers", compile_headers },
	{ "query", compile_query },
	{ "basic", compile_basic },
	{ "aws", compile_aws },
	{ "oauth2", compile_oauth2 },
	{ "githubApp", compile_github_app },
	{ "workloadIdentity", compile_workload_identity },
};

static const struct kind *only_kind(const json_t *spec)
{
	const struct kind *found = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (!json_at(spec, kinds[i].field))
			continue;
		if (found)
			return NULL;
		found = &kinds[i];
	}
	return found;
}

int credential_compile(const json_t *spec, json_t **ret, struct error *err)
{
	const struct kind *kind = only_kind(spec);
	const char *env = json_text(spec, "placeholderEnv");
	auto_json json_t *out = json_pack("{s{} s{} ss*}", "form", "stored", "env", env);
	int r;

	if (!out)
		return error_oom(err);
	if (!kind)
		return error_msg(
			err, EINVAL,
			"credential: needs exactly one of bearer, header, headers, query, basic, "
			"aws, oauth2, githubApp and workloadIdentity");
	if (env && (!consists_of(env, ALPHANUMERIC "_") || strchr(DIGITS, *env)))
		return error_msg(err, EINVAL,
				 "credential.placeholderEnv: must be a name such as API_KEY");
	r = kind->compile(json_at(spec, kind->field), out, err);
	if (r < 0)
		return error_msg(err, r, "credential.%s%s%s", kind->field,
				 kind->compile == compile_headers ? "" : ".", err->message);
	*ret = take_ptr(&out);
	return 0;
}

void credential_slot(char out[CREDENTIAL_SLOT_SIZE], size_t index)
{
	text_print(out, CREDENTIAL_SLOT_SIZE, "more%zu", index);
}

/* It owes nothing to the Secret, so rotation leaves it alone. */
static int add_placeholder(const char *namespace, const char *variable, json_t *env)
{
	auto_free char *seed = text_format("%s/%s", namespace, variable);
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char hex[2 * PLACEHOLDER_BYTES + 1];

	if (!seed || !SHA256((const uint8_t *)seed, strlen(seed), digest))
		return -ENOMEM;
	text_hex(hex, SPAN(digest, PLACEHOLDER_BYTES));
	return put(env, variable, json_sprintf("sunaba-placeholder-%s", hex), NULL);
}

int credential_add_placeholders(const json_t *credential, const char *namespace, json_t *env)
{
	const char *variable = json_text(credential, "env");

	/* An SDK signs nothing without these. */
	if (text_equal(json_text(credential, "form", "kind"), "aws") &&
	    (add_placeholder(namespace, "AWS_ACCESS_KEY_ID", env) < 0 ||
	     add_placeholder(namespace, "AWS_SECRET_ACCESS_KEY", env) < 0))
		return -ENOMEM;
	return variable ? add_placeholder(namespace, variable, env) : 0;
}
