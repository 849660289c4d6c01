#include "controller/vault/mint_request.h"

#include "controller/vault/credential.h"
#include "lib/base64.h"
#include "lib/fetch/url.h"
#include "lib/kube/value.h"
#include "lib/tls.h"

#include <openssl/decoder.h>
#include <openssl/err.h>

#define TOKEN_TYPE "urn:ietf:params:oauth:token-type:"
#define MAX_SESSION_NAME 64
#define MIN_RSA_BITS 2048
#define MAX_RSA_BITS 4096
/* GitHub allows ten minutes from its own now, and our clock may be ahead of that or behind. */
#define JWT_BACKDATE_S 60
#define JWT_LIFETIME_S 480
#define SENT_TOKEN_S 3600
#define EXCHANGED_TOKEN_S 600 /* the least that the API server gives */

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)
DEFINE_CLEANUP(OSSL_DECODER_CTX *, OSSL_DECODER_CTX_free)
DEFINE_CLEANUP(OSSL_PARAM *, OSSL_PARAM_free)

struct field {
	const char *name, *value; /* one with no value is left out */
};

static int put_form(struct mint_request *out, const struct field *fields, size_t n_fields)
{
	for (size_t i = 0; i < n_fields; i++) {
		auto_free char *value = NULL;

		if (!fields[i].value)
			continue;
		value = fetch_escape(fields[i].value);
		if (!value || buf_printf(&out->body, "%s%s=%s", out->body.len ? "&" : "",
					 fields[i].name, value) < 0)
			return -ENOMEM;
	}
	return strv_add(&out->headers, "Content-Type: application/x-www-form-urlencoded");
}

/* RFC 6749, 2.3.1: each half is form-encoded first. */
static int put_client(struct mint_request *out, const char *id, const char *secret)
{
	auto_free char *user = fetch_escape(id);
	auto_free char *password = fetch_escape(secret);
	auto_free char *pair = user && password ? text_format("%s:%s", user, password) : NULL;
	auto_json json_t *encoded = pair ? kube_bytes_encode(span_from(pair)) : NULL;

	return encoded ? strv_add(&out->headers, "Authorization: Basic %s",
				  json_string_value(encoded))
		       : -ENOMEM;
}

/* RFC 6749, 4.4.2 */
static int ask_as_client(const json_t *order, struct mint_request *out)
{
	const char *id = json_text(order, "clientID"), *secret = json_text(order, "clientSecret");
	bool post = json_flag(order, "post");
	const struct field fields[] = {
		{ "grant_type", "client_credentials" },
		{ "scope", json_text(order, "scope") },
		{ "audience", json_text(order, "audience") },
		{ "client_id", post ? id : NULL },
		{ "client_secret", post ? secret : NULL },
	};

	if ((!post && put_client(out, id, secret) < 0) ||
	    strv_add(&out->headers, "Accept: application/json") < 0)
		return -ENOMEM;
	return put_form(out, fields, ARRAY_SIZE(fields));
}

/* RFC 8693, 2.1 */
static int ask_in_exchange(const json_t *order, const char *pod_token, struct mint_request *out)
{
	const struct field fields[] = {
		{ "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange" },
		{ "subject_token", pod_token },
		{ "subject_token_type", TOKEN_TYPE "jwt" },
		{ "requested_token_type", TOKEN_TYPE "access_token" },
		{ "audience", json_text(order, "audience") },
		{ "resource", json_text(order, "resource") },
		{ "scope", json_text(order, "scope") },
	};

	return strv_add(&out->headers, "Accept: application/json")
		       ?: put_form(out, fields, ARRAY_SIZE(fields));
}

static int ask_for_role(const json_t *order, const char *pod_token, struct mint_request *out)
{
	auto_free char *session = text_format("%s.%s", json_text(order, "pod", "namespace"),
					      json_text(order, "pod", "name"));
	const struct field fields[] = {
		{ "Action", "AssumeRoleWithWebIdentity" },  { "Version", "2011-06-15" },
		{ "RoleArn", json_text(order, "roleARN") }, { "RoleSessionName", session },
		{ "WebIdentityToken", pod_token },
	};

	if (!session)
		return -ENOMEM;
	session[strnlen(session, MAX_SESSION_NAME)] = '\0';
	return put_form(out, fields, ARRAY_SIZE(fields));
}

/* A small modulus may come with huge factors, and every tenant would wait for the signature. */
static bool is_modest(const EVP_PKEY *key)
{
	auto_with(OSSL_PARAM_free) OSSL_PARAM *parts = NULL;

	if (!EVP_PKEY_todata(key, EVP_PKEY_KEYPAIR, &parts))
		return false;
	for (const OSSL_PARAM *part = parts; part->key; part++)
		if (part->data_size > MAX_RSA_BITS / 8)
			return false;
	return true;
}

/* Only RSA is tried: merely decoding a DSA key computes with numbers of its author's choosing. */
static int read_app_key(const char *base64, EVP_PKEY **ret, struct error *err)
{
	auto_buf struct buf pem = { .secret = true };
	auto_with(EVP_PKEY_free) EVP_PKEY *key = NULL;
	auto_with(OSSL_DECODER_CTX_free) OSSL_DECODER_CTX *decoder = OSSL_DECODER_CTX_new_for_pkey(
		&key, "PEM", NULL, "RSA", EVP_PKEY_KEYPAIR, NULL, NULL);
	struct span text;

	if (!decoder || kube_bytes_decode(base64, &pem) < 0)
		return error_oom(err);
	text = buf_span(&pem);
	OSSL_DECODER_from_data(decoder, &text.ptr, &text.len);
	ERR_clear_error();
	if (!key)
		return error_msg(err, EINVAL,
				 "the App's private key must be RSA, in PEM, with no password");
	if (EVP_PKEY_get_bits(key) < MIN_RSA_BITS || !is_modest(key))
		return error_msg(err, EINVAL, "the App's private key must have %d to %d bits",
				 MIN_RSA_BITS, MAX_RSA_BITS);
	*ret = take_ptr(&key);
	return 0;
}

static int sign_jwt(const json_t *claims, EVP_PKEY *key, struct buf *jwt, struct error *err)
{
	auto_with(EVP_MD_CTX_free) EVP_MD_CTX *signer = EVP_MD_CTX_new();
	auto_free char *payload = json_dumps(claims, JSON_COMPACT);
	uint8_t signature[MAX_RSA_BITS / 8];
	size_t len = sizeof(signature);

	if (!signer || !payload ||
	    base64_encode_url(span_from("{\"alg\":\"RS256\",\"typ\":\"JWT\"}"), jwt) < 0 ||
	    buf_printf(jwt, ".") < 0 || base64_encode_url(span_from(payload), jwt) < 0)
		return error_oom(err);
	if (EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) != 1 ||
	    EVP_DigestSign(signer, signature, &len, buf_span(jwt).ptr, jwt->len) != 1)
		return tls_error(err, "sign with the App's private key");
	if (buf_printf(jwt, ".") < 0 || base64_encode_url(SPAN(signature, len), jwt) < 0)
		return error_oom(err);
	return 0;
}

/* An App's number goes as a number, and its client id as a string. */
static json_t *issuer_claim(const char *id)
{
	uint64_t number;

	return text_to_uint(span_from(id), INT64_MAX, &number) == 0
		       ? json_integer((json_int_t)number)
		       : json_string(id);
}

static int ask_as_app(const json_t *order, int64_t now_ms, struct mint_request *out,
		      struct error *err)
{
	json_int_t now = now_ms / 1000;
	auto_json json_t *claims =
		json_pack("{sI sI so}", "iat", now - JWT_BACKDATE_S, "exp", now + JWT_LIFETIME_S,
			  "iss", issuer_claim(json_text(order, "appID")));
	auto_json json_t *body =
		json_pack("{sO* sO*}", "repositories", json_at(order, "repositories"),
			  "permissions", json_at(order, "permissions"));
	auto_with(EVP_PKEY_free) EVP_PKEY *key = NULL;
	auto_buf struct buf jwt = { .secret = true };
	int r = read_app_key(json_text(order, "privateKey"), &key, err);

	if (r < 0 || (r = sign_jwt(claims, key, &jwt, err)) < 0)
		return r;
	strv_add(&out->headers, "Authorization: Bearer %.*s", SPAN_ARG(buf_span(&jwt)));
	strv_add(&out->headers, "Accept: application/vnd.github+json");
	strv_add(&out->headers, "Content-Type: application/json");
	if (out->headers.failed || !body || json_append_to(&out->body, body) < 0)
		return error_oom(err);
	return 0;
}

int mint_request_build(const json_t *order, const char *pod_token, int64_t now_ms,
		       struct mint_request *out, struct error *err)
{
	const char *type = json_text(order, "type");
	int r;

	out->body.secret = true;
	if (text_equal(type, GRANT_GITHUB_APP))
		return ask_as_app(order, now_ms, out, err);
	if (text_equal(type, GRANT_OAUTH2))
		r = ask_as_client(order, out);
	else if (text_equal(type, GRANT_EXCHANGE))
		r = ask_in_exchange(order, pod_token, out);
	else
		r = ask_for_role(order, pod_token, out);
	return r < 0 ? error_oom(err) : 0;
}

void mint_request_done(struct mint_request *request)
{
	strv_done(&request->headers);
	buf_done(&request->body);
}

json_t *mint_request_pod_token(const json_t *order)
{
	return json_pack("{ss ss s{s[O] si s{ss ss sO sO}}}", "apiVersion",
			 "authentication.k8s.io/v1", "kind", "TokenRequest", "spec", "audiences",
			 json_at(order, "podAudience"), "expirationSeconds",
			 json_at(order, "endpoint") ? EXCHANGED_TOKEN_S : SENT_TOKEN_S,
			 "boundObjectRef", "apiVersion", "v1", "kind", "Pod", "name",
			 json_at(order, "pod", "name"), "uid", json_at(order, "pod", "uid"));
}
