/*
 * A tenant decides how many tokens it has and, through its endpoint, how often they change. So all
 * that costs time is done in the namespace's turns, and after each it rests for several times as
 * long as the turn took.
 */
#include "controller/vault/mint.h"

#include "controller/vault/mint_job.h"
#include "lib/clock.h"
#include "lib/kube/object.h"
#include "lib/log.h"
#include "lib/loop.h"

#include <openssl/sha.h>
#include <time.h>
#include <uthash.h>
#include <utlist.h>

#define ID_SIZE (2 * SHA256_DIGEST_LENGTH + 1)
#define FIRST_RETRY_MS 1000
#define LAST_RETRY_MS 60000
#define SOONEST_REFRESH_MS 1000
#define SHORTEST_REST_MS 10
#define REST_PER_WORK 4

struct token {
	char id[ID_SIZE]; /* the order's digest */
	struct tenant *tenant;
	json_t *order;
	json_t *pods;  /* those that claim it, by UID */
	json_t *value; /* NULL unless it is valid */
	struct ip_addr address;
	struct error failure; /* of the last try, if n_failures says so */
	unsigned n_failures;
	struct timer *due, *expiry;
	struct mint_job *job;
	struct token *prev, *next; /* prev is set while it waits for a job */
	UT_hash_handle hh;
};

struct tenant {
	struct mint *mint;
	struct token *tokens, *waiting;
	json_t *uninformed; /* the names of pods, as keys */
	unsigned n_jobs;
	bool has_unclaimed, was_full;
	struct timer *turn;
	int64_t rested_ms;
	UT_hash_handle hh;
	char namespace[];
};

struct mint {
	struct kube_client *client;
	struct mint_https *https;
	struct tenant *tenants;
	json_t *claims; /* by pod UID: the namespace of each token, by id */
	const struct mint_handler *handler;
	void *ctx;
};

static void ask_for_turn(struct tenant *tenant)
{
	int64_t wait_ms = tenant->rested_ms - clock_monotonic_ms();

	if (!timer_running(tenant->turn))
		timer_start(tenant->turn, wait_ms > 0 ? wait_ms : 0);
}

static void announce(const struct token *token)
{
	const json_t *pod;
	const char *uid;

	json_object_foreach(token->pods, uid, pod)
		json_object_set_new(token->tenant->uninformed, kube_name(pod), json_null());
	ask_for_turn(token->tenant);
}

static void on_due(void *ctx)
{
	struct token *token = ctx;

	DL_APPEND(token->tenant->waiting, token);
	ask_for_turn(token->tenant);
}

static void stop_waiting(struct token *token)
{
	if (token->prev)
		DL_DELETE(token->tenant->waiting, token);
	token->prev = NULL;
}

static void on_expiry(void *ctx)
{
	struct token *token = ctx;

	json_decref(take_ptr(&token->value));
	announce(token);
}

static void end_job(struct token *token)
{
	if (!token->job)
		return;
	mint_job_free(take_ptr(&token->job));
	token->tenant->n_jobs--;
}

static void take_failure(struct token *token, const struct error *failure)
{
	bool is_news = !token->n_failures || !text_equal(token->failure.message, failure->message);

	token->failure = *failure;
	timer_start(token->due,
		    kube_backoff_ms(++token->n_failures, FIRST_RETRY_MS, LAST_RETRY_MS));
	if (!is_news)
		return;
	log_warning("%s a token in namespace %s: %s", token->value ? "refresh" : "mint",
		    token->tenant->namespace, failure->message);
	if (!token->value)
		announce(token);
}

/* The refresh comes between a half and two thirds of the way, which leaves time for retries. */
static void take_value(struct token *token, json_t *value, struct ip_addr address)
{
	int64_t left_ms = json_int(value, "expires") - clock_wall_ms();
	int64_t refresh_ms =
		left_ms * 2 / 3 > SOONEST_REFRESH_MS ? left_ms * 2 / 3 : SOONEST_REFRESH_MS;

	json_decref(token->value);
	token->value = json_incref(value);
	token->address = address;
	token->n_failures = 0;
	timer_start(token->expiry, left_ms > 0 ? left_ms : 0);
	timer_start(token->due, kube_backoff_ms(1, refresh_ms, refresh_ms));
	announce(token);
}

static void on_done(void *ctx, json_t *value, struct ip_addr address, const struct error *failure)
{
	struct token *token = ctx;

	if (failure)
		take_failure(token, failure);
	else
		take_value(token, value, address);
	end_job(token);
	ask_for_turn(token->tenant);
}

static int permit(void *ctx, struct ip_addr address, struct error *err)
{
	const struct token *token = ctx;
	const struct mint *mint = token->tenant->mint;
	int r = error_msg(err, ECANCELED, "no pod needs it any more");
	const json_t *pod;
	const char *uid;

	json_object_foreach(token->pods, uid, pod)
		if ((r = mint->handler->permit(mint->ctx, token->order, pod, address, err)) >= 0)
			break;
	return r;
}

static void start_job(struct token *token)
{
	static const struct mint_job_handler handler = { permit, on_done };
	const struct mint *mint = token->tenant->mint;
	struct error err;

	stop_waiting(token);
	if (mint_job_new(mint->client, mint->https, token->order, &handler, token, &token->job,
			 &err) < 0)
		take_failure(token, &err);
	else
		token->tenant->n_jobs++;
}

static void token_free(struct token *token)
{
	if (token->hh.tbl)
		HASH_DEL(token->tenant->tokens, token);
	stop_waiting(token);
	end_job(token);
	timer_free(token->due);
	timer_free(token->expiry);
	json_decref(token->order);
	json_decref(token->pods);
	json_decref(token->value);
	free(token);
}

static void tenant_free(struct tenant *tenant)
{
	struct token *token, *next;

	if (tenant->hh.tbl)
		HASH_DEL(tenant->mint->tenants, tenant);
	HASH_ITER(hh, tenant->tokens, token, next)
		token_free(token);
	timer_free(tenant->turn);
	json_decref(tenant->uninformed);
	free(tenant);
}

static void drop_unclaimed(struct tenant *tenant)
{
	struct token *token, *next;

	if (!tenant->has_unclaimed)
		return;
	tenant->has_unclaimed = false;
	HASH_ITER(hh, tenant->tokens, token, next)
		if (json_object_size(token->pods) == 0)
			token_free(token);
}

static void inform(struct tenant *tenant)
{
	const struct mint *mint = tenant->mint;
	const json_t *nothing;
	const char *pod;

	json_object_foreach(tenant->uninformed, pod, nothing)
		mint->handler->changed(mint->ctx, tenant->namespace, pod);
	json_object_clear(tenant->uninformed);
	if (tenant->was_full && HASH_COUNT(tenant->tokens) < MINT_MAX_TOKENS) {
		tenant->was_full = false;
		mint->handler->changed(mint->ctx, tenant->namespace, NULL);
	}
}

static int64_t cpu_time_ms(void)
{
	struct timespec used = { 0 };

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void take_turn(void *ctx)
{
	struct tenant *tenant = ctx;
	int64_t started_ms = cpu_time_ms();

	drop_unclaimed(tenant);
	if (tenant->waiting && tenant->n_jobs < MINT_MAX_JOBS)
		start_job(tenant->waiting);
	inform(tenant);
	if (!tenant->tokens) {
		tenant_free(tenant);
		return;
	}
	tenant->rested_ms = clock_monotonic_ms() + SHORTEST_REST_MS +
			    REST_PER_WORK * (cpu_time_ms() - started_ms);
	timer_stop(tenant->turn);
	if (tenant->has_unclaimed || (tenant->waiting && tenant->n_jobs < MINT_MAX_JOBS))
		ask_for_turn(tenant);
}

static struct tenant *find_tenant(const struct mint *mint, const char *namespace)
{
	struct tenant *tenant;

	HASH_FIND_STR(mint->tenants, namespace, tenant);
	return tenant;
}

static struct token *find_token(const struct tenant *tenant, const char *id)
{
	struct token *token = NULL;

	if (tenant)
		HASH_FIND_STR(tenant->tokens, id, token);
	return token;
}

static struct tenant *add_tenant(struct mint *mint, const char *namespace)
{
	size_t len = strlen(namespace);
	struct tenant *tenant = calloc(1, sizeof(*tenant) + len + 1);

	if (!tenant)
		return NULL;
	memcpy(tenant->namespace, namespace, len + 1);
	tenant->mint = mint;
	tenant->uninformed = json_object();
	tenant->turn = timer_new(take_turn, tenant);
	if (tenant->uninformed && tenant->turn)
		HASH_ADD(hh, mint->tenants, namespace, len, tenant);
	if (tenant->hh.tbl)
		return tenant;
	tenant_free(tenant);
	return NULL;
}

static struct token *add_token(struct tenant *tenant, const char id[ID_SIZE], json_t *order)
{
	struct token *token = malloc(sizeof(*token));

	if (!token)
		return NULL;
	*token = (struct token){ .tenant = tenant,
				 .order = json_incref(order),
				 .pods = json_object(),
				 .due = timer_new(on_due, token),
				 .expiry = timer_new(on_expiry, token) };
	memcpy(token->id, id, ID_SIZE);
	if (token->pods && token->due && token->expiry)
		HASH_ADD_STR(tenant->tokens, id, token);
	if (!token->hh.tbl) {
		token_free(token);
		return NULL;
	}
	on_due(token);
	return token;
}

static int identify(const json_t *order, char id[ID_SIZE], struct error *err)
{
	auto_free char *text = json_dumps(order, JSON_COMPACT | JSON_SORT_KEYS);
	uint8_t digest[SHA256_DIGEST_LENGTH];

	if (!text || !SHA256((const uint8_t *)text, strlen(text), digest))
		return error_oom(err);
	text_hex(id, SPAN(digest, sizeof(digest)));
	return 0;
}

static int check_room(const struct tenant *tenant, struct error *err)
{
	if (tenant && HASH_COUNT(tenant->tokens) >= MINT_MAX_TOKENS)
		return error_msg(err, EDQUOT, "the namespace needs more than %d minted tokens",
				 MINT_MAX_TOKENS);
	return 0;
}

int mint_claim(struct mint *mint, json_t *order, const json_t *pod, struct error *err)
{
	const char *namespace = kube_namespace(pod), *uid = kube_uid(pod);
	struct tenant *tenant = find_tenant(mint, namespace) ?: add_tenant(mint, namespace);
	struct token *token;
	char id[ID_SIZE];
	int r = tenant ? identify(order, id, err) : error_oom(err);

	if (r < 0)
		return r;
	token = find_token(tenant, id);
	if (!token && (r = check_room(tenant, err)) < 0) {
		tenant->was_full = true;
		return r;
	}
	token = token ?: add_token(tenant, id, order);
	if (!json_at(mint->claims, uid))
		json_object_set_new(mint->claims, uid, json_object());
	if (token &&
	    json_object_set_new(json_at(mint->claims, uid), id, json_string(namespace)) == 0 &&
	    json_object_set(token->pods, uid, (json_t *)pod) == 0)
		return 0;
	tenant->has_unclaimed = true;
	ask_for_turn(tenant);
	return error_oom(err);
}

void mint_release(struct mint *mint, const char *pod_uid)
{
	const json_t *namespace;
	const char *id;

	json_object_foreach(json_at(mint->claims, pod_uid), id, namespace) {
		struct token *token =
			find_token(find_tenant(mint, json_string_value(namespace)), id);

		if (!token)
			continue;
		json_object_del(token->pods, pod_uid);
		token->tenant->has_unclaimed = true;
		ask_for_turn(token->tenant);
	}
	json_object_del(mint->claims, pod_uid);
}

int mint_get(const struct mint *mint, const char *namespace, const json_t *order,
	     json_t **ret_token, struct ip_addr *ret_address, struct error *err)
{
	const struct tenant *tenant = find_tenant(mint, namespace);
	const struct token *token;
	char id[ID_SIZE];
	int r = identify(order, id, err);

	if (r < 0)
		return r;
	token = find_token(tenant, id);
	if (!token && (r = check_room(tenant, err)) < 0)
		return r;
	if (token && token->value) {
		*ret_token = token->value;
		*ret_address = token->address;
		return 0;
	}
	if (token && token->n_failures)
		return error_msg(err, token->failure.code == ENOMEM ? EIO : token->failure.code,
				 "%s", token->failure.message);
	return error_msg(err, EINPROGRESS, "its token is being minted");
}

bool mint_is_busy(const struct mint *mint, const json_t *pod)
{
	const struct tenant *tenant = find_tenant(mint, kube_namespace(pod));
	const json_t *namespace;
	const char *id;

	json_object_foreach(json_at(mint->claims, kube_uid(pod)), id, namespace) {
		const struct token *token = find_token(tenant, id);

		if (token && !token->value && !token->n_failures)
			return true;
	}
	return tenant && json_at(tenant->uninformed, kube_name(pod));
}

struct mint *mint_new(struct kube_client *client, const struct settings *settings,
		      const struct mint_handler *handler, void *ctx)
{
	struct mint *mint = malloc(sizeof(*mint));

	if (!mint)
		return NULL;
	*mint = (struct mint){ .client = client,
			       .https = mint_https_new(settings),
			       .claims = json_object(),
			       .handler = handler,
			       .ctx = ctx };
	if (mint->https && mint->claims)
		return mint;
	mint_free(mint);
	return NULL;
}

void mint_free(struct mint *mint)
{
	struct tenant *tenant, *next;

	if (!mint)
		return;
	HASH_ITER(hh, mint->tenants, tenant, next)
		tenant_free(tenant);
	mint_https_free(mint->https);
	json_decref(mint->claims);
	free(mint);
}
