#include "lib/otlp/client.h"

#include "lib/fetch/fetch.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/otlp/secret.h"
#include "lib/version.h"

#include <strings.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

#define TIMEOUT_MS 30000
#define CONNECT_TIMEOUT_MS 10000
#define MAX_REPLY (64 << 10)
#define MIN_BACKOFF_MS 250
#define MAX_BACKOFF_MS 30000
#define MAX_RETRY_AFTER_S 3600
#define GZIP_WINDOW (16 + MAX_WBITS)
#define GZIP_MEMORY 8

struct otlp_client {
	struct otlp_config config;
	const char *scope;
	char *url;
	const char *target; /* in it */
	json_t *resource;
	otlp_done_fn *fn;
	void *ctx;
	bool secure;
	struct fetch_origin *origin;
	struct fetch_trust trust; /* that the origin has, if it has any */
	bool has_trust;
	uint64_t backoff_ms;
	struct error last_trouble;

	struct fetch *fetch;
	struct error unsent; /* why a request never left, which the timer reports */
	struct timer *timer;
};

DEFINE_CLEANUP(struct otlp_client *, otlp_client_free)

int otlp_check_endpoint(const char *endpoint, struct error *err)
{
	const char *rest = text_after(endpoint, "https://") ?: text_after(endpoint, "http://");
	struct fetch_url url;

	/* No message quotes it, in case it has a password. */
	if (rest && strpbrk(rest, "@?#"))
		return error_msg(err, EINVAL,
				 "--otlp-endpoint cannot have a user, a query or a fragment; put "
				 "credentials in the Secret sunaba-otlp");
	if (!rest || fetch_url_parse(endpoint, &url) < 0)
		return error_msg(err, EINVAL, "--otlp-endpoint must be like https://HOST:4318");
	if (strstr(rest, "/v1/logs") || strstr(rest, "/v1/traces"))
		return error_msg(err, EINVAL,
				 "--otlp-endpoint must leave out /v1/logs and /v1/traces");
	return 0;
}

/* Once for each cause, since a collector may be away for long. */
static void note_trouble(struct otlp_client *client, const struct error *why)
{
	if (why->code && !text_equal(why->message, client->last_trouble.message))
		log_warning("export %s: %s", client->scope, why->message);
	if (!why->code && client->last_trouble.code)
		log_info("export %s: the collector takes them again", client->scope);
	client->last_trouble = *why;
}

static void conclude(struct otlp_client *client, const struct otlp_outcome *outcome,
		     uint64_t retry_after_s)
{
	uint64_t wait_ms = 0;

	fetch_free(take_ptr(&client->fetch));
	note_trouble(client, &outcome->why);
	if (outcome->fate == OTLP_LATER || outcome->is_unwell) {
		client->backoff_ms =
			MIN(MAX(2 * client->backoff_ms, MIN_BACKOFF_MS), MAX_BACKOFF_MS);
		/* So that the nodes do not all come back at once. */
		wait_ms = client->backoff_ms - arc4random_uniform(client->backoff_ms / 2);
		if (retry_after_s > 0)
			wait_ms = MAX(wait_ms, MIN(retry_after_s, MAX_RETRY_AFTER_S) * 1000);
	} else {
		client->backoff_ms = 0;
	}
	client->fn(client->ctx, outcome, wait_ms);
}

static void on_unsent(void *ctx)
{
	struct otlp_client *client = ctx;

	conclude(client, &(struct otlp_outcome){ .fate = OTLP_LATER, .why = client->unsent }, 0);
}

static void on_ended(void *ctx, const struct error *failure)
{
	struct otlp_outcome outcome = { .fate = OTLP_LATER };
	struct otlp_client *client = ctx;
	const struct fetch_answer *answer = fetch_answer(client->fetch);

	if (!failure || failure->code == EFBIG)
		outcome = otlp_judge(answer->status, answer->type, buf_span(&answer->body));
	else
		error_msg(&outcome.why, EIO, "%s: %s", client->url, failure->message);
	conclude(client, &outcome, answer->retry_after_s);
}

static int gzip(struct span plain, struct buf *out)
{
	z_stream stream = { .next_in = plain.ptr, .avail_in = plain.len };
	bool done;

	if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return -ENOMEM;
	stream.avail_out = deflateBound(&stream, plain.len);
	stream.next_out = buf_reserve(out, stream.avail_out);
	done = stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END;
	if (done)
		buf_commit(out, stream.total_out);
	deflateEnd(&stream);
	return done ? 0 : -ENOMEM;
}

/* Takes what it holds, if that is new. */
static int follow_trust(struct otlp_client *client, struct fetch_trust *trust, struct error *err)
{
	auto_with(SSL_CTX_free) SSL_CTX *tls = NULL;
	int r;

	if (!client->secure || (client->has_trust && fetch_trust_equal(trust, &client->trust)))
		return 0;
	r = fetch_trust_context(trust, &tls, err);
	if (r < 0)
		return r;
	fetch_origin_set_tls(client->origin, tls);
	fetch_trust_done(&client->trust);
	client->trust = *trust;
	client->has_trust = true;
	*trust = (struct fetch_trust){ 0 };
	return 0;
}

static void add_own_headers(struct strv *headers)
{
	bool has_agent = false;

	for (size_t i = 0; i < headers->len; i++)
		has_agent |= !strncasecmp(headers->items[i], "user-agent:", strlen("user-agent:"));
	if (!has_agent)
		strv_add(headers, "User-Agent: %s", SUNABA_USER_AGENT);
	strv_add(headers, "Content-Type: application/x-protobuf");
	strv_add(headers, "Content-Encoding: gzip");
}

static int begin_request(struct otlp_client *client, struct span items, struct error *err)
{
	static const struct fetch_handler handler = { .ended = on_ended };
	__attribute__((cleanup(otlp_secret_done))) struct otlp_secret secret = { 0 };
	struct fetch_request request = { .method = "POST",
					 .target = client->target,
					 .headers = &secret.headers,
					 .timeout_ms = TIMEOUT_MS,
					 .max_answer = MAX_REPLY };
	auto_wire struct wire message = { 0 };
	auto_buf struct buf body = { 0 };
	int r = otlp_secret_read(client->config.secret, &secret, err)
			?: follow_trust(client, &secret.trust, err);

	if (r < 0)
		return r;
	otlp_request(&message, client->resource, client->scope, items);
	if (message.failed || gzip(buf_span(&message.buf), &body) < 0)
		return error_oom(err);
	add_own_headers(&secret.headers);
	request.body = buf_span(&body);
	client->fetch = fetch_new(client->origin, &request, &handler, client);
	return client->fetch ? 0 : error_oom(err);
}

void otlp_client_post(struct otlp_client *client, struct span items)
{
	if (begin_request(client, items, &client->unsent) < 0)
		timer_start(client->timer, 0);
}

int otlp_client_new(const struct otlp_config *config, const char *signal, json_t *resource,
		    const char *scope, otlp_done_fn *fn, void *ctx, struct otlp_client **ret,
		    struct error *err)
{
	auto_with(otlp_client_free) struct otlp_client *client = NULL;
	const char *endpoint = config->endpoint;
	int r = otlp_check_endpoint(endpoint, err);
	struct fetch_route route = { 0 };

	if (r < 0)
		return r;
	client = malloc(sizeof(*client));
	if (!client)
		return error_oom(err);
	*client = (struct otlp_client){
		.config = *config,
		.scope = scope,
		.url = text_format("%s%sv1/%s", endpoint,
				   endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", signal),
		.resource = json_incref(resource),
		.fn = fn,
		.ctx = ctx,
		.timer = timer_new(on_unsent, client),
	};
	if (!resource || !client->url || !client->timer)
		return error_oom(err);
	fetch_url_parse(client->url, &route.url);
	client->target = route.url.target;
	client->secure = route.url.secure;
	client->origin = fetch_origin_new(&route, CONNECT_TIMEOUT_MS);
	if (!client->origin)
		return error_oom(err);
	*ret = take_ptr(&client);
	return 0;
}

void otlp_client_free(struct otlp_client *client)
{
	if (!client)
		return;
	fetch_free(client->fetch);
	fetch_origin_free(client->origin);
	fetch_trust_done(&client->trust);
	timer_free(client->timer);
	json_decref(client->resource);
	free(client->url);
	free(client);
}
