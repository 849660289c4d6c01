/*
 * It speaks HTTP/1.1, with a connection for each watch and a pool for the rest: a long list then
 * delays nothing else, and TCP keep-alives find a dead server.
 */
#include "lib/kube/client.h"

#include "lib/clock.h"
#include "lib/json_guard.h"
#include "lib/kube/access.h"
#include "lib/kube/decode.h"
#include "lib/kube/event.h"
#include "lib/kube/http.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/version.h"

#include <sys/param.h>
#include <sys/random.h>
#include <utlist.h>

#define MAX_RESPONSE (64 << 20)
#define REQUEST_TIMEOUT_S 60
#define MAX_THROTTLED 5
#define MAX_RETRY_AFTER_S 30

struct kube_client {
	struct kube_access access;
	struct kube_request *requests;
	bool cut_off;
	struct kube_events *events;
};

struct kube_request {
	struct kube_client *client;
	struct fetch *fetch;
	enum kube_verb verb;
	bool borrowed;	     /* its token is not the client's */
	size_t scanned;	     /* how much of a stream's response is known to hold no line end */
	struct timer *pause; /* runs while it is throttled */
	unsigned n_throttled;
	bool gives_up; /* at the end of the pause */
	kube_item_fn *item;
	bool refused_item;
	kube_reply_fn *fn;
	void *ctx;
	struct kube_request *prev, *next;
};

uint64_t kube_backoff_ms(unsigned failures, uint64_t first_ms, uint64_t most_ms)
{
	uint64_t delay = first_ms;
	uint32_t noise = 0;

	for (; failures > 1 && delay < most_ms; failures--)
		delay *= 2;
	if (delay > most_ms)
		delay = most_ms;
	if (getrandom(&noise, sizeof(noise), GRND_NONBLOCK) < 0)
		return delay;
	return delay - noise % (delay / 4 + 1);
}

void kube_cancel(struct kube_request *request)
{
	if (!request)
		return;
	DL_DELETE(request->client->requests, request);
	fetch_free(request->fetch);
	timer_free(request->pause);
	free(request);
}
DEFINE_CLEANUP(struct kube_request *, kube_cancel)

void kube_stop_retrying(struct kube_request *request)
{
	request->gives_up = true;
	if (request->pause && timer_running(request->pause))
		timer_start(request->pause, 0);
}

static int deliver_items(struct kube_request *request, struct buf *response, struct error *err)
{
	while (request->scanned < response->len) {
		struct span all = buf_span(response), rest = all, line;
		unsigned n_failures = json_failures();
		auto_json json_t *item = NULL;
		int r;

		span_take(&rest, request->scanned, NULL);
		if (!span_take_until(&rest, '\n', &line)) {
			request->scanned = all.len;
			return 0;
		}
		item = kube_decode(SPAN(all.ptr, request->scanned + line.len));
		buf_consume(response, all.len - rest.len);
		request->scanned = 0;
		if (json_failures() != n_failures)
			return error_oom(err);
		r = item ? request->item(request->ctx, item, err)
			 : error_msg(err, EPROTO, "a line from the API server cannot be decoded");
		if (r < 0)
			return r;
	}
	if (response->len == 0)
		buf_done(response);
	return 0;
}

static void note_contact(struct kube_client *client)
{
	if (client->cut_off)
		log_info("the API server is back");
	client->cut_off = false;
}

static int on_progress(void *ctx, struct error *err)
{
	struct kube_request *request = ctx;
	struct fetch_answer *answer = fetch_answer(request->fetch);
	int r = 0;

	note_contact(request->client);
	if (request->item && answer->status == 200)
		r = deliver_items(request, &answer->body, err);
	request->refused_item = r < 0;
	return r;
}

static int read_outcome(struct kube_request *request, const struct error *failure, json_t **ret,
			struct error *err)
{
	const struct fetch_answer *answer = fetch_answer(request->fetch);
	int code = kube_http_errno(answer->status);
	bool succeeded = answer->status / 100 == 2;
	auto_json json_t *body = NULL;

	if (failure && request->refused_item)
		return error_msg(err, failure->code, "%s", failure->message);
	if (failure && failure->code == EFBIG)
		return error_msg(err, EFBIG, "the API server's answer is too large");
	if (failure)
		return error_msg(err, ECONNABORTED, "reach the API server: %s", failure->message);
	if (request->item && answer->status == 200)
		return 0;
	if (answer->status == 401 && !request->borrowed)
		kube_access_doubt(&request->client->access);
	if (answer->resent && kube_http_verb(request->verb).type &&
	    (code == EINVAL || code == EACCES))
		return error_msg(err, ECONNABORTED, "the API server's first answer was lost");

	body = (request->verb == KUBE_LIST ? kube_decode_page
					   : kube_decode)(buf_span(&answer->body));
	if (!succeeded && json_text(body, "message"))
		return error_msg(err, code, "%s", json_text(body, "message"));
	if (!succeeded || request->item)
		return error_msg(err, code, "the API server answered %u", answer->status);
	if (!json_is_object(body))
		return error_msg(err, EPROTO, "the API server's answer cannot be decoded");
	*ret = take_ptr(&body);
	return 0;
}

static void conclude(struct kube_request *request, const struct error *failure)
{
	kube_reply_fn *fn = request->fn;
	void *owner = request->ctx;
	auto_json json_t *body = NULL;
	struct error err;
	int r = read_outcome(request, failure, &body, &err);

	kube_cancel(request);
	fn(owner, body, r < 0 ? &err : NULL);
}

static void on_pause_over(void *ctx)
{
	struct kube_request *request = ctx;

	if (request->gives_up)
		conclude(request, NULL);
	else
		fetch_repeat(request->fetch);
}

/* At least what the server asks, and spread out, or all that it turned away would return at once.
 */
static bool wait_out(struct kube_request *request, uint64_t retry_after_s)
{
	uint64_t wait_ms = MIN(MAX(retry_after_s, 1), MAX_RETRY_AFTER_S) * 1000;

	if (request->borrowed || request->gives_up || request->n_throttled++ == MAX_THROTTLED)
		return false;
	request->pause = request->pause ?: timer_new(on_pause_over, request);
	if (request->pause)
		timer_start(request->pause, kube_backoff_ms(1, wait_ms * 4 / 3 + 1, UINT64_MAX));
	return request->pause;
}

METRIC_COUNTER(answers, "sunaba_api_requests_total", "Requests to the API server that have ended.",
	       "code");

static void count_answer(unsigned status)
{
	char code[16] = "none";

	if (status)
		text_print(code, sizeof(code), "%u", status);
	metric_count(&answers, code);
}

static void on_ended(void *ctx, const struct error *failure)
{
	struct kube_request *request = ctx;
	struct kube_client *client = request->client;
	const struct fetch_answer *answer = fetch_answer(request->fetch);

	count_answer(answer->status);
	if (answer->sent) {
		note_contact(client);
	} else if (failure->code != EINVAL && failure->code != ENOMEM) {
		if (!client->cut_off)
			log_warning("reach the API server: %s; trying until it is back",
				    failure->message);
		client->cut_off = true;
		kube_access_doubt(&client->access);
	}
	if (failure || answer->status != 429 || !wait_out(request, answer->retry_after_s))
		conclude(request, failure);
}

static void add_headers(struct strv *headers, struct span token, const char *type)
{
	strv_add(headers, "User-Agent: %s/%s", program_invocation_short_name, SUNABA_VERSION);
	strv_add(headers, "Accept: application/json");
	if (type)
		strv_add(headers, "Content-Type: %s", type);
	/* A token's file may end with a line break. */
	while (token.len && strchr("\r\n", token.ptr[token.len - 1]))
		token.len--;
	if (token.len)
		strv_add(headers, "Authorization: Bearer %.*s", SPAN_ARG(token));
}

/* From a request that has its client, its verb and its callbacks. Takes the body. */
static struct kube_request *submit(struct kube_request model, const struct span *token,
				   const char *path, json_t *body, unsigned timeout_s)
{
	static const struct fetch_handler handler = { on_progress, on_ended };
	struct kube_http_verb verb = kube_http_verb(model.verb);
	struct kube_access *access = &model.client->access;
	auto_with(kube_cancel) struct kube_request *request = malloc(sizeof(*request));
	auto_free char *target = text_format("%s%s", access->prefix, path);
	auto_buf struct buf text = { .secret = true };
	auto_strv struct strv headers = { 0 };
	auto_json json_t *taken = body;

	if (!request)
		return NULL;
	*request = model;
	request->borrowed = token;
	DL_APPEND(model.client->requests, request);
	if (!target || (verb.type && (!taken || json_append_to(&text, taken) < 0)))
		return NULL;
	kube_access_refresh(access);
	add_headers(&headers, token ? *token : buf_span(&access->config->token.data), verb.type);
	request->fetch = fetch_new(token ? access->anonymous : access->own,
				   &(struct fetch_request){ .method = verb.method,
							    .target = target,
							    .headers = &headers,
							    .body = buf_span(&text),
							    .timeout_ms = timeout_s * 1000,
							    .max_answer = MAX_RESPONSE,
							    .lasting = model.item },
				   &handler, request);
	return request->fetch ? take_ptr(&request) : NULL;
}

struct kube_request *kube_send(struct kube_client *client, enum kube_verb verb, const char *path,
			       json_t *body, kube_reply_fn *fn, void *ctx)
{
	return submit((struct kube_request){ client, .verb = verb, .fn = fn, .ctx = ctx }, NULL,
		      path, body, REQUEST_TIMEOUT_S);
}

struct kube_request *kube_send_as(struct kube_client *client, struct span token,
				  enum kube_verb verb, const char *path, json_t *body,
				  kube_reply_fn *fn, void *ctx)
{
	return submit((struct kube_request){ client, .verb = verb, .fn = fn, .ctx = ctx }, &token,
		      path, body, REQUEST_TIMEOUT_S);
}

struct kube_request *kube_stream(struct kube_client *client, const char *path, unsigned timeout_s,
				 kube_item_fn *item, kube_reply_fn *end, void *ctx)
{
	return submit((struct kube_request){ client, .item = item, .fn = end, .ctx = ctx }, NULL,
		      path, NULL, timeout_s);
}

bool kube_client_is_cut_off(const struct kube_client *client)
{
	return client->cut_off;
}

struct kube_events *kube_client_events(const struct kube_client *client)
{
	return client->events;
}

int kube_client_new(struct kube_config *config, struct kube_client **ret, struct error *err)
{
	auto_with(kube_client_free) struct kube_client *client = calloc(1, sizeof(*client));
	int r;

	if (!client) {
		kube_config_free(config);
		return error_oom(err);
	}
	r = kube_access_init(&client->access, config, err);
	if (r < 0)
		return r;
	client->events = kube_events_new(client);
	if (!client->events)
		return error_oom(err);
	*ret = take_ptr(&client);
	return 0;
}

void kube_client_free(struct kube_client *client)
{
	struct kube_request *request, *next;

	if (!client)
		return;
	DL_FOREACH_SAFE(client->requests, request, next)
		kube_cancel(request);
	kube_events_free(client->events);
	kube_access_done(&client->access);
	free(client);
}
