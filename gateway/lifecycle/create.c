/*
 * Creating a sandbox from a pool or a snapshot. The usual case is one write, the claim, and a wait
 * on the directory. Whatever is made has a deadline from its first write on.
 *
 * With an idempotency key the object's name follows from the key. A request that finds the name
 * taken goes through the same stages, each of which leaves alone what is done already.
 */
#include "gateway/directory.h"
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/rules.h"
#include "gateway/lifecycle/stages.h"
#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/names.h"
#include "lib/text.h"

/* A start that takes longer than this is not taken out of the timeout. */
#define WARM_PATIENCE_MS 1000
/* A timeout from here up leaves time to put the deadline off. */
#define ROOMY_TIMEOUT_MS 10000
#define NO_SUCH_POOL ENXIO

static int check_env(struct job *job, struct error *err)
{
	return job->options.env ? job_demand(job, &right_to_exec, err) : 0;
}

static int make_claim(struct job *job, struct error *err)
{
	const struct options *options = &job->options;
	struct subject *subject = job->subject;
	auto_json json_t *claim = NULL;

	subject->made = true;
	subject->provisional =
		options->rules || options->auto_pause || options->timeout_ms < ROOMY_TIMEOUT_MS;
	claim = json_pack("{ss ss s{ss} s{s{ss} s{so ss}}}", "apiVersion", EXTENSIONS_API, "kind",
			  "SandboxClaim", "metadata", *job->key ? "name" : "generateName",
			  *job->key ? job->key : "sdk-", "spec", "warmPoolRef", "name",
			  options->name, "lifecycle", "shutdownTime",
			  box_time(subject->provisional ? deadline_provisional_ms(job)
							: deadline_wanted_ms(job)),
			  "shutdownPolicy", "Delete");
	if (record_write(claim, json_copy(job->record)) < 0)
		return error_oom(err);
	return JOB_CALL(job, err, KUBE_CREATE, &kube_claims, .body = take_ptr(&claim),
			.into = &subject->box.claim, .forgiven = { *job->key ? EEXIST : 0 });
}

static int read_earlier(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;

	if (job->forgave != EEXIST)
		return 0;
	subject->made = subject->provisional = false;
	return JOB_CALL(job, err, KUBE_GET, job->snapshot ? &kube_sandboxes : &kube_claims,
			job->key,
			.into = job->snapshot ? &subject->box.sandbox : &subject->box.claim);
}

static int check_earlier(struct job *job, struct error *err)
{
	auto_json json_t *record = job->subject->made ? NULL : box_record(&job->subject->box);

	if (job->subject->made || text_equal(json_text(record, "request"), job->digest))
		return 0;
	return error_msg(err, EEXIST, "the Idempotency-Key has been used for another request");
}

static int judge_claim(struct job *job, struct error *err)
{
	const struct directory *directory = job->request->gateway->directory;
	struct box *box = &job->subject->box;
	const json_t *ready = kube_condition(box->claim, "Ready");
	const char *reason = json_text(ready, "reason"),
		   *message = json_text(ready, "message") ?: "";
	json_t *sandbox =
		directory_sandbox(directory, job->request->namespace,
				  json_text(box->claim, "status", "sandbox", "name") ?: "");

	if (!box->sandbox && directory_claim_of(directory, sandbox) == box->claim)
		box->sandbox = json_incref(sandbox);
	/* Not the Sandbox's own Ready, which follows its adoption some time later. */
	if (box_state(box, clock_wall_ms()) == BOX_RUNNING &&
	    kube_condition_is_true(box->claim, "Ready") && job_has_pod(job))
		return 1;
	if (box->sandbox)
		return judge_running(job, err);
	if (kube_is_deleting(box->claim) || text_equal(reason, "ClaimExpired"))
		return error_msg(err, ENOENT, "the sandbox was deleted, or expired, meanwhile");
	if (text_equal(reason, "WarmPoolNotFound"))
		return error_msg(err, NO_SUCH_POOL, "%s", message);
	if (text_equal(reason, "TemplateNotFound"))
		return error_msg(err, ENOENT, "the pool %s cannot be used: %s", job->options.name,
				 message);
	if (text_equal(reason, "ReconcilerError"))
		return error_msg(err, EIO, "the sandbox cannot start: %s", message);
	error_msg(err, EAGAIN, "%s", message);
	return 0;
}

/* A command nearly always follows. RBAC's answer for it can come while the claim is served. */
static int foresee_command(struct job *job, UNUSED struct error *err)
{
	struct inquiry inquiry = { 0 };
	struct error refusal;

	caller_may(job->request->caller, &right_to_exec, job->request->namespace, NULL, &inquiry,
		   &refusal);
	inquiry_cancel(&inquiry);
	return 0;
}

static int await_warm(struct job *job, struct error *err)
{
	return job_await(job, judge_claim, WARM_PATIENCE_MS, NULL, err);
}

static int allow_for_cold(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;

	if (job->forgave != ETIMEDOUT || !subject->made || subject->provisional)
		return 0;
	subject->provisional = true;
	return deadline_set_shutdown(job, deadline_provisional_ms(job), err);
}

static int await_cold(struct job *job, struct error *err)
{
	if (judge_claim(job, err) > 0)
		return 0;
	return job_await(job, judge_claim, JOB_PATIENCE_MS, "the sandbox did not start", err);
}

static int read_earlier_rules(struct job *job, struct error *err)
{
	return job->options.rules && !job->subject->made ? network_read_policy(job, err) : 0;
}

/* They may have been updated since, so they are only waited for. */
static int keep_earlier_rules(struct job *job, UNUSED struct error *err)
{
	struct subject *subject = job->subject;

	subject->policy = take_ptr(&subject->former_policy);
	if (subject->policy)
		options_done(&job->options);
	return 0;
}

/* Of two such requests at once, only one has made the policy. */
static bool lost_race(const struct job *job)
{
	return job->options.rules && !job->subject->policy;
}

static int drop_spare_secret(struct job *job, struct error *err)
{
	return lost_race(job) ? job_delete(job, &kube_secrets, job->subject->secret, err) : 0;
}

static int read_winning_rules(struct job *job, struct error *err)
{
	char name[RULES_NAME_SIZE];

	if (!lost_race(job))
		return 0;
	rules_policy_name(job->subject->box.sandbox, name);
	return JOB_CALL(job, err, KUBE_GET, &kube_policies, name, .into = &job->subject->policy);
}

static int set_env(struct job *job, struct error *err)
{
	if (!job->options.env)
		return 0;
	return job_session(job, "environment", json_pack("{sO}", "env", job->options.env), err);
}

static int read_snapshot(struct job *job, struct error *err)
{
	return JOB_CALL(job, err, KUBE_GET, &kube_snapshots, job->options.name,
			.into = &job->snapshot,
			.forgiven = { ENOENT, job->options.names_snapshot ? 0 : EACCES });
}

static int check_snapshot(struct job *job, struct error *err)
{
	if (!job->snapshot || kube_is_deleting(job->snapshot))
		return error_msg(
			err, ENOENT,
			"the template %s was not found: the namespace %s has no %s of that name",
			job->options.name, job->request->namespace,
			job->options.names_snapshot ? "SandboxSnapshot"
						    : "SandboxWarmPool or SandboxSnapshot");
	return 0;
}

static int inherit_confinement(struct job *job, struct error *err)
{
	auto_json json_t *blank = json_pack("{s{}}", "spec");
	auto_json json_t *rules = json_incref(job->options.rules) ?: rules_of_objects(blank, NULL);
	int r = rules ? fork_confine(job->snapshot, json_at(rules, "spec"), err) : error_oom(err);

	if (r > 0 && !job->options.rules)
		job->options.rules = take_ptr(&rules);
	return r < 0 ? r : 0;
}

static void end_create(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { birth_discard, NULL };

	if (failure)
		job_undo(job, undo, failure);
	else
		request_reply(job->request, 201, job_describe(job));
}

static stage_fn *const from_snapshot[] = {
	check_env,
	read_snapshot,
	check_snapshot,
	inherit_confinement,
	birth_make_fork,
	read_earlier,
	check_earlier,
	read_earlier_rules,
	keep_earlier_rules,
	network_make_secret,
	network_write_policy,
	drop_spare_secret,
	read_winning_rules,
	network_await_enforced,
	birth_release,
	stage_await_running,
	network_await_enforced,
	set_env,
	birth_arm_auto_pause,
	birth_start_timeout,
	NULL,
};

/* Until the answer, only the template's own command runs in it. So its rules can come late. */
static stage_fn *const from_pool[] = {
	check_env,
	foresee_command,
	make_claim,
	read_earlier,
	check_earlier,
	await_warm,
	allow_for_cold,
	await_cold,
	read_earlier_rules,
	keep_earlier_rules,
	network_make_secret,
	network_write_policy,
	drop_spare_secret,
	read_winning_rules,
	network_await_enforced,
	set_env,
	birth_arm_auto_pause,
	birth_start_timeout,
	NULL,
};

static void try_snapshot(struct job *job, UNUSED const struct error *failure)
{
	json_decref(take_ptr(&job->subject->box.claim));
	job_run(job, from_snapshot, end_create);
}

/* Looking for the pool first would cost every create a call. */
static void end_from_pool(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { birth_discard, NULL };

	if (failure && failure->code == NO_SUCH_POOL)
		job_run(job, undo, try_snapshot);
	else
		end_create(job, failure);
}

static int create(struct request *request, int64_t default_timeout_s, struct error *err)
{
	const struct options *options;
	struct job *job;
	int r = job_with_options(request, CALL_CREATE, default_timeout_s, &job, err)
			?: job_read_key(job, err);

	if (r < 0)
		return r;
	options = &job->options;
	job->record =
		json_pack("{sO sI sO* sO* ss*}", "template", json_at(request->body, "templateID"),
			  "startedMs", (json_int_t)clock_wall_ms(), "metadata", options->metadata,
			  "autoPause", options->auto_pause ? json_true() : NULL, "request",
			  *job->digest ? job->digest : NULL);
	return options->names_snapshot ? job_run(job, from_snapshot, end_create)
				       : job_run(job, from_pool, end_from_pool);
}

int serve_create(struct request *request, struct error *err)
{
	return create(request, DEFAULT_TIMEOUT_S, err);
}

int serve_old_create(struct request *request, struct error *err)
{
	return create(request, OLD_DEFAULT_TIMEOUT_S, err);
}
