#include "gateway/lifecycle/job.h"

#include "gateway/directory.h"
#include "gateway/keyring.h"
#include "gateway/tokens.h"
#include "lib/clock.h"
#include "lib/json_guard.h"
#include "lib/text.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/param.h>

#define WAITS 1
#define FIRST_POLL_MS 10
#define LAST_POLL_MS 500
#define SESSION_PATIENCE_MS 30000
#define MAX_KEY_BYTES 255

static void replace(json_t **slot, json_t *value)
{
	json_incref(value);
	json_decref(*slot);
	*slot = value;
}

static void subject_done(struct subject *subject)
{
	json_decref(subject->box.sandbox);
	json_decref(subject->box.claim);
	json_decref(subject->former_policy);
	json_decref(subject->policy);
	json_decref(subject->secret);
}

static void job_done(void *state)
{
	struct job *job = state;

	inquiry_cancel(&job->inquiry);
	line_free(job->line);
	options_done(&job->options);
	subject_done(&job->first);
	for (size_t i = 0; i < ARRAY_SIZE(job->forks); i++)
		subject_done(&job->forks[i]);
	json_decref(job->record);
	json_decref(job->snapshot);
	json_decref(job->answer);
}

int job_new(struct request *request, struct job **ret, struct error *err)
{
	struct job *job = request_keep(request, sizeof(*job), job_done);
	struct box *box;

	if (!job)
		return error_oom(err);
	job->request = request;
	job->subject = &job->first;
	box = &job->first.box;
	replace(&box->sandbox, request->sandbox);
	replace(&box->claim, directory_claim_of(request->gateway->directory, box->sandbox));
	if (box->sandbox && box_state(box, clock_wall_ms()) == BOX_GONE)
		return error_msg(err, ENOENT, "the sandbox %s was not found", request->id);
	*ret = job;
	return 0;
}

int job_with_options(struct request *request, enum call_kind kind, int64_t default_timeout_s,
		     struct job **ret, struct error *err)
{
	struct job *job;
	int r = job_new(request, &job, err);

	if (r < 0)
		return r;
	job->options.timeout_ms = default_timeout_s * 1000;
	r = options_parse(kind, request->body, &job->options, err);
	if (r == 0)
		*ret = job;
	return r;
}

/* Takes the value. The digest is stored, and is keyed since a body has secrets to guess at. */
static int digest_of(const struct job *job, json_t *value, char out[JOB_DIGEST_SIZE])
{
	struct span key = keyring_secret(job->request->gateway->keyring);
	auto_json json_t *whole = json_pack("[s o]", "idempotency", value);
	auto_free char *text = json_dumps(whole, JSON_COMPACT | JSON_SORT_KEYS);
	uint8_t mac[SHA256_DIGEST_LENGTH];

	if (!text || !HMAC(EVP_sha256(), key.ptr, (int)key.len, (const uint8_t *)text, strlen(text),
			   mac, NULL))
		return -ENOMEM;
	text_hex(out, SPAN(mac, JOB_DIGEST_SIZE / 2));
	return 0;
}

int job_read_key(struct job *job, struct error *err)
{
	const struct request *request = job->request;
	struct span key = request_header(request, "idempotency-key");
	char hex[2 * MAX_KEY_BYTES + 1], name[JOB_DIGEST_SIZE];

	if (key.len == 0)
		return 0;
	if (key.len > MAX_KEY_BYTES)
		return error_msg(err, EINVAL, "Idempotency-Key: has more than %d bytes",
				 MAX_KEY_BYTES);
	text_hex(hex, key);
	if (digest_of(job, json_pack("[s s]", caller_name(request->caller), hex), name) < 0 ||
	    digest_of(job, json_pack("[s s O]", name, request->id, request->body), job->digest) < 0)
		return error_oom(err);
	text_print(job->key, sizeof(job->key), "sdk-%.20s", name);
	return 0;
}

/* ---- Running ---- */

/* A record that could not be read looks like an empty one, so nothing may follow from it. */
static bool ran_short(const struct job *job)
{
	return json_failures() != job->n_failures;
}

static void go_on(struct job *job, const struct error *failure)
{
	struct error err;

	while (!failure && *job->stages) {
		int r;

		job->n_failures = json_failures();
		r = (*job->stages++)(job, &err);
		if (r == WAITS)
			return;
		if (ran_short(job))
			r = error_oom(&err);
		if (r < 0)
			failure = &err;
	}
	job->end(job, failure);
}

int job_run(struct job *job, stage_fn *const *stages, job_end_fn *end)
{
	job->stages = stages;
	job->end = end;
	go_on(job, NULL);
	return 0;
}

static void end_undone(struct job *job, UNUSED const struct error *failure)
{
	struct error cause = job->failure;

	request_fail(job->request, &cause);
}

void job_undo(struct job *job, stage_fn *const *stages, const struct error *failure)
{
	job->failure = *failure;
	job_run(job, stages, end_undone);
}

void job_end_empty(struct job *job, const struct error *failure)
{
	if (failure)
		request_fail(job->request, failure);
	else
		request_reply(job->request, 204, NULL);
}

/* ---- The API server ---- */

static void on_answer(struct request *request, json_t *answer, const struct error *failure)
{
	struct job *job = request->state;
	const struct job_pending *pending = &job->pending;

	if (failure &&
	    (failure->code == pending->forgiven[0] || failure->code == pending->forgiven[1])) {
		job->forgave = failure->code;
		failure = NULL;
	} else if (!failure && pending->into) {
		replace(pending->into, answer);
		if (pending->resource == &kube_sandboxes || pending->resource == &kube_claims)
			directory_offer(request->gateway->directory, answer);
	}
	go_on(job, failure);
}

int job_call(struct job *job, struct call call, struct error *err)
{
	bool writes = call.verb == KUBE_CREATE || call.verb == KUBE_MERGE;

	if ((call.verb != KUBE_GET && !call.body) || ran_short(job)) {
		json_decref(call.body);
		return error_oom(err);
	}
	job->forgave = 0;
	job->pending = (struct job_pending){ .resource = call.resource,
					     .into = call.into,
					     .forgiven = { call.forgiven[0], call.forgiven[1] } };
	/* An older CRD must refuse a restriction that it does not know, and not drop it. */
	return step_call(job->request, call.verb, call.resource, call.name,
			 writes ? "?fieldValidation=Strict" : call.suffix, call.body, on_answer,
			 err)
		       ?: WAITS;
}

int job_delete(struct job *job, const struct kube_resource *resource, const json_t *object,
	       struct error *err)
{
	if (!object)
		return 0;
	return JOB_CALL(job, err, KUBE_DELETE, resource, kube_name(object),
			.body = json_pack("{s{ss}}", "preconditions", "uid", kube_uid(object)),
			.forgiven = { ENOENT, EEXIST });
}

/* ---- Waiting ---- */

int64_t job_waited_ms(const struct job *job)
{
	return clock_monotonic_ms() - job->pending.began_ms;
}

static void start_waiting(struct job *job, judge_fn *judge, int64_t patience_ms, const char *what)
{
	job->forgave = 0;
	job->pending = (struct job_pending){ .judge = judge,
					     .what = what,
					     .began_ms = clock_monotonic_ms(),
					     .patience_ms = patience_ms };
}

static bool is_decided(struct job *job)
{
	job->pending.cause = (struct error){ 0 };
	job->pending.verdict = job->pending.judge(job, &job->pending.cause);
	return job->pending.verdict != 0;
}

static void stop_waiting(struct job *job)
{
	const struct job_pending *pending = &job->pending;
	struct error err = pending->cause;

	if (pending->verdict == 0 && !pending->what)
		job->forgave = ETIMEDOUT;
	else if (pending->verdict == 0)
		error_msg(&err, ETIMEDOUT, "%s within %d s%s%s", pending->what,
			  (int)(pending->patience_ms / 1000), *err.message ? ": " : "",
			  pending->cause.message);
	go_on(job, pending->verdict > 0 || job->forgave ? NULL : &err);
}

static json_t *same_object(json_t *found, const json_t *known)
{
	return text_equal(kube_uid(found), kube_uid(known)) ? found : NULL;
}

/* What the directory no longer has is marked as being deleted, and so keeps its name and UID. */
static void follow(json_t **known, json_t *found)
{
	json_t *marker;

	if (!*known || same_object(found, *known)) {
		replace(known, found);
		return;
	}
	marker = json_pack("{s{ss ss ss ss}}", "metadata", "namespace", kube_namespace(*known),
			   "name", kube_name(*known), "uid", kube_uid(*known), "deletionTimestamp",
			   "");
	if (marker)
		replace(known, marker);
	json_decref(marker);
}

static bool on_change(struct request *request)
{
	const struct directory *directory = request->gateway->directory;
	struct job *job = request->state;
	struct box *box = &job->subject->box;
	const char *name = box->sandbox ? kube_name(box->sandbox) : NULL;

	if (job->pending.verdict)
		return true;
	if (box->claim)
		follow(&box->claim,
		       directory_claim(directory, request->namespace, kube_name(box->claim)));
	if (name)
		follow(&box->sandbox, directory_sandbox(directory, request->namespace, name));
	return is_decided(job);
}

static void on_settled(struct request *request, UNUSED json_t *answer,
		       UNUSED const struct error *failure)
{
	stop_waiting(request->state);
}

int job_await(struct job *job, judge_fn *judge, int64_t patience_ms, const char *what,
	      struct error *err)
{
	start_waiting(job, judge, patience_ms, what);
	return step_until(job->request, on_change, patience_ms, on_settled, err) ?: WAITS;
}

static void read_again(struct request *request);

static int poll_later(struct job *job, struct error *err)
{
	int64_t delay_ms = MIN(MAX(job_waited_ms(job) / 4, FIRST_POLL_MS), LAST_POLL_MS);

	return step_after(job->request, delay_ms, read_again, err);
}

static void on_read(struct request *request, json_t *answer, const struct error *failure)
{
	struct job *job = request->state;
	struct error err;

	if (failure) {
		go_on(job, failure);
		return;
	}
	replace(job->pending.into, answer);
	if (is_decided(job) || job_waited_ms(job) >= job->pending.patience_ms)
		stop_waiting(job);
	else if (poll_later(job, &err) < 0)
		go_on(job, &err);
}

static void read_again(struct request *request)
{
	struct job *job = request->state;
	struct error err;

	if (step_call(request, KUBE_GET, job->pending.resource, kube_name(*job->pending.into), NULL,
		      NULL, on_read, &err) < 0)
		go_on(job, &err);
}

int job_poll(struct job *job, const struct kube_resource *resource, json_t **object,
	     judge_fn *judge, int64_t patience_ms, const char *what, struct error *err)
{
	start_waiting(job, judge, patience_ms, what);
	job->pending.resource = resource;
	job->pending.into = object;
	return poll_later(job, err) ?: WAITS;
}

static void on_verdict(void *ctx, const struct error *failure)
{
	go_on(ctx, failure);
}

int job_demand(struct job *job, const struct right *right, struct error *err)
{
	int r;

	job->inquiry = (struct inquiry){ .answered = on_verdict, .ctx = job };
	r = caller_may(job->request->caller, right, job->request->namespace, NULL, &job->inquiry,
		       err);
	return r < 0 ? r : r ? 0 : WAITS;
}

/* ---- The sandbox ---- */

static void on_session_end(void *ctx, json_t *done, const struct error *failure)
{
	struct job *job = ctx;
	struct error cause = failure ? *failure : (struct error){ 0 };

	replace(&job->answer, done);
	line_free(take_ptr(&job->line));
	/* The guest chooses its code, which must not pass for a refusal of the caller. */
	if (failure && cause.code != EHOSTDOWN && cause.code != ENOSYS)
		cause.code = EIO;
	go_on(job, failure ? &cause : NULL);
}

static void on_silence(struct request *request)
{
	struct job *job = request->state;
	struct error err;

	if (!job->line)
		return;
	line_free(take_ptr(&job->line));
	error_msg(&err, ETIMEDOUT, "the sandbox did not answer within %d s",
		  SESSION_PATIENCE_MS / 1000);
	go_on(job, &err);
}

int job_session(struct job *job, const char *operation, json_t *fields, struct error *err)
{
	static const struct line_handler handler = { .ended = on_session_end };
	struct request *request = job->request;
	auto_json json_t *taken = fields;

	replace(&request->sandbox, job->subject->box.sandbox);
	if (!taken || sandbox_id(request->sandbox, request->id) < 0)
		return error_oom(err);
	return step_after(request, SESSION_PATIENCE_MS, on_silence, err)
	       ?: line_open_session(request, operation, take_ptr(&taken), &handler, job, &job->line,
				    err)
	       ?: WAITS;
}

json_t *job_pod(const struct job *job)
{
	return directory_pod_of(job->request->gateway->directory, job->subject->box.sandbox);
}

bool job_has_pod(const struct job *job)
{
	return text_equal(json_text(job_pod(job), "status", "phase"), "Running");
}

json_t *job_describe(const struct job *job)
{
	const struct request *request = job->request;
	const char *domain = request->gateway->settings->preview_domain;
	struct span key = keyring_secret(request->gateway->keyring);
	struct span credential = caller_token(request->caller);
	auto_json json_t *answer = box_describe(&job->subject->box, clock_wall_ms());
	const char *id = json_text(answer, "sandboxID");

	if (!answer ||
	    json_object_update_new(
		    answer,
		    json_pack("{so so ss?}", "envdAccessToken",
			      token_seal(key, TOKEN_ACCESS, id, request->namespace, credential),
			      "trafficAccessToken",
			      token_seal(key, TOKEN_TRAFFIC, id, request->namespace, credential),
			      "domain", text_empty(domain) ? NULL : domain)) < 0)
		return NULL;
	return take_ptr(&answer);
}
