/*
 * The name is resolved here, and only the permitted addresses are then dialled. Each request has an
 * origin to itself, so no address, connection or TLS session outlives it.
 */
#include "controller/vault/mint_https.h"

#include "lib/fetch/fetch.h"
#include "lib/fs.h"
#include "lib/hostname.h"
#include "lib/loop.h"
#include "lib/upstream_proxy.h"
#include "lib/version.h"

#include <openssl/err.h>

#define TIMEOUT_S 15
#define MAX_ANSWER (64 << 10)
#define MAX_ROOTS (1 << 20)

struct mint_https {
	const struct settings *settings;
	SSL_CTX *tls;		  /* kept, since parsing the roots takes longer than a request */
	struct buf private_roots; /* the file that it includes */
};

struct mint_post {
	struct mint_https *https;
	json_t *endpoint;
	struct mint_request request;
	struct fetch_lookup *lookup;
	struct fetch_addresses permitted;
	bool proxied;
	struct fetch_origin *origin;
	struct fetch *fetch;
	struct timer *timer;
	const struct mint_post_handler *handler;
	void *ctx;
};

DEFINE_CLEANUP(struct mint_post *, mint_post_free)

static int refresh_roots(struct mint_https *https, struct error *err)
{
	const struct settings *settings = https->settings;
	auto_with(SSL_CTX_free) SSL_CTX *tls = NULL;
	auto_buf struct buf now = { 0 };
	int r = fs_read(AT_FDCWD, settings->upstream_roots, MAX_ROOTS, &now, err);

	if (r < 0 && r != -ENOENT)
		return r;
	if (https->tls && span_equal(buf_span(&now), buf_span(&https->private_roots)))
		return 0;
	tls = SSL_CTX_new(TLS_client_method());
	if (!tls || !SSL_CTX_load_verify_file(tls, settings->public_roots))
		return tls_error(err, "read %s", settings->public_roots);
	if (now.len && !SSL_CTX_load_verify_file(tls, settings->upstream_roots))
		return tls_error(err, "read the operator's roots");
	/* An operator may list an issuing CA without its root. */
	X509_STORE_set_flags(SSL_CTX_get_cert_store(tls), X509_V_FLAG_PARTIAL_CHAIN);
	SSL_CTX_free(https->tls);
	https->tls = take_ptr(&tls);
	buf_done(&https->private_roots);
	https->private_roots = now;
	now = (struct buf){ 0 };
	return 0;
}

static void on_ended(void *ctx, const struct error *failure)
{
	struct mint_post *post = ctx;
	const struct fetch_answer *got = fetch_answer(post->fetch);
	struct mint_answer answer = { .status = got->status,
				      .body = buf_span(&got->body),
				      .address = post->proxied ? post->permitted.items[0]
							       : got->address };

	post->handler->done(post->ctx, failure ? NULL : &answer, failure);
}

static void on_timeout(void *ctx)
{
	struct mint_post *post = ctx;
	struct error err;

	error_msg(&err, ETIMEDOUT, "it did not answer within %d s", TIMEOUT_S);
	post->handler->done(post->ctx, NULL, &err);
}

static bool bypasses(const json_t *proxy, const char *host, struct ip_addr address)
{
	const json_t *list = json_at(proxy, "bypass"), *item;
	size_t i;

	json_array_foreach(list, i, item) {
		const char *entry = json_string_value(item);
		struct ip_range range;

		if (ip_range_parse(entry, &range, NULL) == 0
			    ? ip_is_set(address) && ip_range_has(range, address)
			    : hostname_covers(entry, host))
			return true;
	}
	return false;
}

/* Whether a name that does not resolve here could mean something nearby to the proxy. */
static bool sounds_local(const struct settings *settings, const char *host)
{
	auto_free char *cluster = text_format("*.%s", settings->cluster_domain);

	for (const char *const *pattern =
		     JSON_KEYS("*.svc", "*.local", "*.localhost", "*.internal");
	     *pattern; pattern++)
		if (hostname_covers(*pattern, host))
			return true;
	return !cluster || hostname_covers(cluster, host) || !strchr(host, '.');
}

/* The proxy picks an address itself, so it is asked only if each one is permitted. */
static int choose_route(struct mint_post *post, const json_t *proxy,
			const struct fetch_addresses *found, struct error *err)
{
	const char *host = json_text(post->endpoint, "host");
	int refusal = 0;

	for (size_t i = 0; i < found->len; i++) {
		int r = post->handler->permit(post->ctx, found->items[i], err);

		if (r < 0)
			refusal = r;
		else if (r == MINT_INSIDE || !proxy || bypasses(proxy, host, found->items[i]))
			post->permitted.items[post->permitted.len++] = found->items[i];
	}
	if (post->permitted.len > 0)
		return 0;
	if (refusal == 0) {
		post->permitted = *found;
		post->proxied = true;
	}
	return refusal;
}

static int send_request(struct mint_post *post, json_t *proxy, struct error *err)
{
	static const struct fetch_handler handler = { .ended = on_ended };
	struct fetch_request request = { .method = "POST",
					 .headers = &post->request.headers,
					 .body = buf_span(&post->request.body),
					 .timeout_ms = TIMEOUT_S * 1000,
					 .max_answer = MAX_ANSWER };
	struct fetch_route route = { .proxy = post->proxied ? proxy : NULL };

	if (fetch_url_parse(json_text(post->endpoint, "url"), &route.url) < 0)
		return error_msg(err, EINVAL, "its URL cannot be read");
	if (!post->proxied)
		route.pinned = post->permitted;
	request.target = route.url.target;
	strv_add(&post->request.headers, "User-Agent: %s", SUNABA_USER_AGENT);
	post->origin = fetch_origin_new(&route, request.timeout_ms);
	if (!post->origin)
		return error_oom(err);
	fetch_origin_set_tls(post->origin, post->https->tls);
	post->fetch = fetch_new(post->origin, &request, &handler, post);
	return post->fetch ? 0 : error_oom(err);
}

static int dial(struct mint_post *post, const struct fetch_addresses *found,
		const struct error *unresolved, struct error *err)
{
	const struct settings *settings = post->https->settings;
	const char *host = json_text(post->endpoint, "host");
	auto_json json_t *proxy = NULL;
	int r = upstream_proxy_read(settings->upstream_proxy, &proxy, err);

	/* A cluster behind a proxy may have no way to resolve public names. */
	if (r == 0 && unresolved &&
	    (!proxy || bypasses(proxy, host, IP_NONE) || sounds_local(settings, host)))
		r = error_msg(err, unresolved->code, "%s", unresolved->message);
	if (r == 0)
		r = choose_route(post, proxy, found, err);
	if (r == 0)
		r = refresh_roots(post->https, err);
	return r < 0 ? r : send_request(post, proxy, err);
}

static void on_resolved(void *ctx, const struct fetch_addresses *found, const struct error *failure)
{
	struct mint_post *post = ctx;
	struct error err;

	fetch_lookup_free(take_ptr(&post->lookup));
	if (dial(post, found, failure, &err) < 0)
		post->handler->done(post->ctx, NULL, &err);
}

int mint_post_new(struct mint_https *https, const json_t *endpoint, struct mint_request *request,
		  const struct mint_post_handler *handler, void *ctx, struct mint_post **ret,
		  struct error *err)
{
	auto_with(mint_post_free) struct mint_post *post = malloc(sizeof(*post));
	int r;

	if (!post)
		return error_oom(err);
	*post = (struct mint_post){ .https = https,
				    .endpoint = json_incref((json_t *)endpoint),
				    .request = *request,
				    .timer = timer_new(on_timeout, post),
				    .handler = handler,
				    .ctx = ctx };
	*request = (struct mint_request){ 0 };
	if (!post->timer)
		return error_oom(err);
	r = fetch_lookup_new(json_text(endpoint, "host"), false, on_resolved, post, &post->lookup,
			     err);
	if (r < 0)
		return r;
	timer_start(post->timer, TIMEOUT_S * 1000L);
	*ret = take_ptr(&post);
	return 0;
}

void mint_post_free(struct mint_post *post)
{
	if (!post)
		return;
	fetch_lookup_free(post->lookup);
	fetch_free(post->fetch);
	fetch_origin_free(post->origin);
	mint_request_done(&post->request);
	timer_free(post->timer);
	json_decref(post->endpoint);
	/* What a failed handshake left would be taken for the next caller's. */
	ERR_clear_error();
	free(post);
}

struct mint_https *mint_https_new(const struct settings *settings)
{
	struct mint_https *https = calloc(1, sizeof(*https));

	if (https)
		https->settings = settings;
	return https;
}

void mint_https_free(struct mint_https *https)
{
	if (!https)
		return;
	SSL_CTX_free(https->tls);
	buf_done(&https->private_roots);
	free(https);
}
