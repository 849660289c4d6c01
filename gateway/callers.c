#include "gateway/callers.h"

#include "gateway/tokens.h"
#include "lib/budget.h"
#include "lib/kube/kinds.h"
#include "lib/loop.h"
#include "lib/sha256.h"
#include "lib/text.h"

#include <uthash.h>
#include <utlist.h>

#define VERDICT_MS (5 * 1000)
/* Each question about a right tries the token too, so its name need seldom be asked. */
#define IDENTITY_MS (60 * 1000)
#define SWEEP_MS (10 * 1000)
#define IDLE_MS (10 * 60 * 1000)
#define MAX_IDLE_CALLERS 10000
/* Kept even beyond that, so that one name's many tokens cannot make strangers of all others. */
#define ASSURED_CALLERS 8
#define BURST_SECONDS 2
/* Each token that is new costs the API server a request, and anyone can make one up. */
#define STRANGERS_PER_SECOND 20
#define STRANGER_BURST 100
#define ADDRESS_BUCKETS 1024
#define ACCOUNT_PREFIX "system:serviceaccount:"
#define IDENTITY "" /* the question whose answer is a name */

const struct right right_to_exec = { "create", &kube_pods, "exec" };
const struct right right_to_forward = { "create", &kube_pods, "portforward" };
const struct right right_to_get = { "get", &kube_sandboxes, NULL };
const struct right right_to_list = { "list", &kube_sandboxes, NULL };
const struct right right_to_change = { "patch", &kube_sandboxes, NULL };

struct callers {
	struct kube_client *client;
	const struct settings *settings;
	struct caller *by_digest;
	struct account *accounts;
	struct budget strangers[ADDRESS_BUCKETS];
	struct timer *sweep;
};

/* Limits go by name, since a new token is easy to get. */
struct account {
	char *name, *home;
	struct budget budget;
	unsigned n_callers, n_open;
	UT_hash_handle hh;
};

struct caller {
	struct callers *callers;
	uint8_t digest[SHA256_DIGEST_LENGTH];
	struct buf token;
	struct account *account;
	bool is_known; /* the API server took the token when it was last asked */
	struct verdict *verdicts;
	unsigned n_holds;
	int64_t released_ms;
	UT_hash_handle hh;
};

struct verdict {
	struct caller *caller;
	char *question; /* as it reads after "may not" */
	struct kube_request *call;
	struct inquiry *inquiries;
	struct error failure;
	int64_t good_until_ms;
	UT_hash_handle hh;
};

/* ---- Keeping and forgetting ---- */

static void verdict_free(struct verdict *verdict)
{
	HASH_DEL(verdict->caller->verdicts, verdict);
	kube_cancel(verdict->call);
	free(verdict->question);
	free(verdict);
}

static void caller_free(struct caller *caller)
{
	struct account *account = caller->account;
	struct verdict *verdict, *next;

	HASH_ITER(hh, caller->verdicts, verdict, next)
		verdict_free(verdict);
	if (account && --account->n_callers == 0) {
		HASH_DEL(caller->callers->accounts, account);
		free(account->name);
		free(account->home);
		free(account);
	}
	HASH_DEL(caller->callers->by_digest, caller);
	buf_done(&caller->token);
	free(caller);
}

static void sweep(void *ctx)
{
	struct callers *callers = ctx;
	int64_t now = clock_monotonic_ms();
	struct caller *caller, *next;

	HASH_ITER(hh, callers->by_digest, caller, next) {
		struct verdict *verdict, *following;

		HASH_ITER(hh, caller->verdicts, verdict, following)
			if (!verdict->call && verdict->good_until_ms < now)
				verdict_free(verdict);
		if (caller->n_holds == 0 && now - caller->released_ms > IDLE_MS)
			caller_free(caller);
	}
	timer_start(callers->sweep, SWEEP_MS);
}

struct callers *callers_new(struct kube_client *client, const struct settings *settings)
{
	auto_free struct callers *callers = calloc(1, sizeof(*callers));

	if (!callers || !(callers->sweep = timer_new(sweep, callers)))
		return NULL;
	callers->client = client;
	callers->settings = settings;
	sweep(callers);
	return take_ptr(&callers);
}

struct caller *caller_hold(struct callers *callers, struct span token)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];
	struct caller *caller;

	sha256(token, digest);
	HASH_FIND(hh, callers->by_digest, digest, sizeof(digest), caller);
	if (caller) {
		caller->n_holds++;
		return caller;
	}
	caller = malloc(sizeof(*caller));
	if (!caller)
		return NULL;
	*caller = (struct caller){ .callers = callers, .token.secret = true, .n_holds = 1 };
	memcpy(caller->digest, digest, sizeof(digest));
	if (buf_append(&caller->token, token) == 0)
		HASH_ADD(hh, callers->by_digest, digest, sizeof(digest), caller);
	if (caller->hh.tbl)
		return caller;
	buf_done(&caller->token);
	free(caller);
	return NULL;
}

void caller_release(struct caller *caller)
{
	if (!caller || --caller->n_holds > 0)
		return;
	caller->released_ms = clock_monotonic_ms();
	if (!caller->is_known || (HASH_COUNT(caller->callers->by_digest) > MAX_IDLE_CALLERS &&
				  caller->account->n_callers > ASSURED_CALLERS))
		caller_free(caller);
}

struct span caller_token(const struct caller *caller)
{
	return buf_span(&caller->token);
}

const char *caller_name(const struct caller *caller)
{
	return caller && caller->account ? caller->account->name : NULL;
}

const char *caller_home(const struct caller *caller)
{
	return caller->account->home;
}

/* ---- Asking the API server ---- */

static struct account *account_new(struct callers *callers, const char *name)
{
	const char *home = text_after(name, ACCOUNT_PREFIX);
	struct account *account = calloc(1, sizeof(*account));

	if (!account)
		return NULL;
	account->name = strdup(name);
	account->home = home ? strndup(home, strcspn(home, ":")) : NULL;
	if (account->name && (account->home || !home))
		HASH_ADD_KEYPTR(hh, callers->accounts, account->name, strlen(name), account);
	if (account->hh.tbl)
		return account;
	free(account->name);
	free(account->home);
	free(account);
	return NULL;
}

static int take_identity(struct caller *caller, const json_t *review, struct error *err)
{
	const char *name = json_text(review, "status", "userInfo", "username");
	struct account *account;

	if (text_empty(name) || text_equal(name, "system:anonymous") ||
	    (caller->account && !text_equal(name, caller->account->name)))
		return error_msg(err, EKEYREJECTED, TOKEN_REJECTED);
	if (!caller->account) {
		HASH_FIND_STR(caller->callers->accounts, name, account);
		caller->account = account ?: account_new(caller->callers, name);
		if (!caller->account)
			return error_oom(err);
		caller->account->n_callers++;
	}
	caller->is_known = true;
	return 0;
}

static void disown(struct caller *caller)
{
	struct verdict *identity;

	HASH_FIND_STR(caller->verdicts, IDENTITY, identity);
	if (identity)
		identity->good_until_ms = 0;
	caller->is_known = false;
}

static void judge(struct verdict *verdict, const json_t *review, const struct error *failure)
{
	struct caller *caller = verdict->caller;
	struct error *out = &verdict->failure;
	bool is_identity = text_equal(verdict->question, IDENTITY);

	out->code = 0;
	if (failure && failure->code == EKEYREJECTED)
		error_msg(out, EKEYREJECTED, TOKEN_REJECTED);
	else if (failure)
		error_msg(out, EREMOTEIO, "the API server cannot check the credential now");
	else if (is_identity)
		take_identity(caller, review, out);
	else if (!json_flag(review, "status", "allowed"))
		error_msg(out, EACCES, "%s may not %s", caller_name(caller), verdict->question);

	if (out->code == EKEYREJECTED)
		disown(caller);
	/* An outage is no answer, and the next request asks again. */
	if (out->code == EREMOTEIO || out->code == ENOMEM)
		verdict->good_until_ms = 0;
	else
		verdict->good_until_ms = clock_monotonic_ms() +
					 (is_identity && !out->code ? IDENTITY_MS : VERDICT_MS);
}

static void on_review(void *ctx, json_t *review, const struct error *failure)
{
	struct verdict *verdict = ctx;
	struct caller *caller = verdict->caller;
	struct error outcome;

	verdict->call = NULL;
	judge(verdict, review, failure);
	outcome = verdict->failure;
	/* A callback may release the caller, cancel another inquiry, or ask anew. */
	caller->n_holds++;
	while (verdict->inquiries && !verdict->call) {
		struct inquiry *inquiry = verdict->inquiries;

		inquiry_cancel(inquiry);
		inquiry->answered(inquiry->ctx, outcome.code ? &outcome : NULL);
	}
	caller_release(caller);
}

static struct verdict *verdict_for(struct caller *caller, const char *question)
{
	struct verdict *verdict;

	HASH_FIND_STR(caller->verdicts, question, verdict);
	if (verdict)
		return verdict;
	verdict = calloc(1, sizeof(*verdict));
	if (!verdict)
		return NULL;
	verdict->caller = caller;
	verdict->question = strdup(question);
	if (verdict->question)
		HASH_ADD_KEYPTR(hh, caller->verdicts, verdict->question, strlen(question), verdict);
	if (verdict->hh.tbl)
		return verdict;
	free(verdict->question);
	free(verdict);
	return NULL;
}

/* Takes the spec, which is NULL for a review that has none. */
static int ask(struct caller *caller, const char *question, const struct kube_resource *kind,
	       json_t *spec, struct inquiry *inquiry, struct error *err)
{
	struct verdict *verdict = verdict_for(caller, question);
	auto_json json_t *owned = spec;
	char path[KUBE_PATH_SIZE];

	if (!verdict)
		return error_oom(err);
	if (clock_monotonic_ms() < verdict->good_until_ms) {
		*err = verdict->failure;
		return -verdict->failure.code ?: 1;
	}
	if (!verdict->call && kube_path(path, kind, NULL, NULL, NULL) >= 0)
		verdict->call = kube_send_as(
			caller->callers->client, caller_token(caller), KUBE_CREATE, path,
			json_pack("{ss ss sO*}", "apiVersion", kind->api_version, "kind",
				  kind->kind, "spec", owned),
			on_review, verdict);
	if (!verdict->call)
		return error_oom(err);
	inquiry->verdict = verdict;
	DL_APPEND(verdict->inquiries, inquiry);
	return 0;
}

void inquiry_cancel(struct inquiry *inquiry)
{
	if (inquiry->verdict)
		DL_DELETE(inquiry->verdict->inquiries, inquiry);
	inquiry->verdict = NULL;
}

int caller_identify(struct caller *caller, const char *address, struct inquiry *inquiry,
		    struct error *err)
{
	static const struct kube_resource reviews = { "authentication.k8s.io/v1",
						      "SelfSubjectReview", "selfsubjectreviews" };
	unsigned hash;

	HASH_VALUE(address, strlen(address), hash);
	/* One that was revoked is no stranger, or a flood could put off the end of its requests. */
	if (!caller->verdicts && !caller->account &&
	    !budget_spend(&caller->callers->strangers[hash % ADDRESS_BUCKETS], STRANGERS_PER_SECOND,
			  STRANGER_BURST))
		return error_msg(err, EAGAIN, "too many unknown credentials from this address");
	return ask(caller, IDENTITY, &reviews, NULL, inquiry, err);
}

int caller_may(struct caller *caller, const struct right *right, const char *namespace,
	       const char *name, struct inquiry *inquiry, struct error *err)
{
	static const struct kube_resource reviews = { "authorization.k8s.io/v1",
						      "SelfSubjectAccessReview",
						      "selfsubjectaccessreviews" };
	const char *version = right->resource->api_version, *slash = strchr(version, '/');
	auto_free char *question =
		text_format("%s %s%s%s%s%s in the namespace %s", right->verb,
			    right->resource->plural, right->subresource ? "/" : "",
			    right->subresource ?: "", name ? " " : "", name ?: "", namespace);
	json_t *spec = json_pack(
		"{s{ss ss% ss ss* ss ss*}}", "resourceAttributes", "verb", right->verb, "group",
		version, slash ? (size_t)(slash - version) : 0, "resource", right->resource->plural,
		"subresource", right->subresource, "namespace", namespace, "name", name);

	if (question && spec)
		return ask(caller, question, &reviews, spec, inquiry, err);
	json_decref(spec);
	return error_oom(err);
}

/* ---- Limits ---- */

int caller_enter(struct caller *caller, struct error *err)
{
	const struct settings *settings = caller->callers->settings;
	struct account *account = caller->account;

	if (account->n_open >= settings->max_open_requests)
		return error_msg(err, EAGAIN, "%s has %u requests open; let one end", account->name,
				 account->n_open);
	if (!budget_spend(&account->budget, settings->requests_per_second,
			  settings->requests_per_second * BURST_SECONDS))
		return error_msg(err, EAGAIN, "%s makes more than %u requests a second",
				 account->name, settings->requests_per_second);
	account->n_open++;
	return 0;
}

void caller_leave(struct caller *caller)
{
	caller->account->n_open--;
}
