/*
 * Putting rules in force. The Secret comes before the policy that names it, and the former Secret
 * goes after, so the one write of the policy changes everything at once.
 */
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/rules.h"
#include "gateway/lifecycle/stages.h"
#include "lib/fork.h"
#include "lib/text.h"

#define ENFORCE_PATIENCE_MS 30000
/* The controller may hear of a policy before it hears of its Secret. */
#define SECRET_PATIENCE_MS 5000

int network_read_policy(struct job *job, struct error *err)
{
	char name[RULES_NAME_SIZE];

	rules_policy_name(job->subject->box.sandbox, name);
	return JOB_CALL(job, err, KUBE_GET, &kube_policies, name,
			.into = &job->subject->former_policy, .forgiven = { ENOENT });
}

int network_read_secret(struct job *job, struct error *err)
{
	const char *name = rules_secret_of(job->subject->former_policy);

	if (!name)
		return 0;
	return JOB_CALL(job, err, KUBE_GET, &kube_secrets, name, .into = &job->subject->secret,
			.forgiven = { ENOENT });
}

int network_adopt_rules(struct job *job, struct error *err)
{
	const struct subject *subject = job->subject;

	if (!subject->former_policy)
		return 0;
	if (rules_secret_of(subject->former_policy) && !subject->secret)
		return error_msg(err, EEXIST,
				 "the Secret with the sandbox's headers is gone; update its rules");
	job->options.rules = rules_of_objects(subject->former_policy, subject->secret);
	return job->options.rules ? 0 : error_oom(err);
}

int network_make_secret(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;

	if (job->options.rules && job_pod(job) && suspension_check(job_pod(job), err) < 0)
		return error_wrap(err, ENOSYS, "network rules are not supported here");
	if (!rules_have_secret(job->options.rules))
		return 0;
	return JOB_CALL(job, err, KUBE_CREATE, &kube_secrets,
			.body = rules_secret_manifest(job->options.rules, subject->box.sandbox),
			.into = &subject->secret);
}

int network_write_policy(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;
	const json_t *former = subject->former_policy;

	if (!job->options.rules)
		return 0;
	return JOB_CALL(
		job, err, former ? KUBE_MERGE : KUBE_CREATE, &kube_policies,
		former ? kube_name(former) : NULL,
		.body = rules_policy_manifest(job->options.rules, subject->box.sandbox,
					      subject->secret ? kube_name(subject->secret) : NULL),
		.into = &subject->policy, .forgiven = { *job->key ? EEXIST : 0 });
}

static int judge_policy(struct job *job, struct error *err)
{
	const json_t *policy = job->subject->policy, *enforced = kube_condition(policy, "Enforced");
	const char *reason = json_text(enforced, "reason") ?: "";
	json_int_t generation = json_int(policy, "metadata", "generation");

	if (generation != job->subject->policy_generation)
		return error_msg(err, EEXIST, "another update has replaced these rules");
	if (json_int(enforced, "observedGeneration") != generation)
		return 0;
	if (kube_condition_is_true(policy, "Enforced"))
		return !job_has_pod(job) || json_int(policy, "status", "selectedPods") > 0;
	error_msg(err, text_equal(reason, "AboveCeiling") ? EACCES : EINVAL,
		  "the network rules cannot be enforced (%s): %s", reason,
		  json_text(enforced, "message") ?: "");
	if (text_equal(reason, "Pending") || (text_equal(reason, "CredentialUnavailable") &&
					      job_waited_ms(job) < SECRET_PATIENCE_MS))
		return 0;
	return -err->code;
}

int network_await_enforced(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;

	if (!subject->policy)
		return 0;
	subject->policy_generation = json_int(subject->policy, "metadata", "generation");
	return job_poll(job, &kube_policies, &subject->policy, judge_policy, ENFORCE_PATIENCE_MS,
			"the network rules are stored, but were not enforced", err);
}

static int delete_former_secret(struct job *job, struct error *err)
{
	const char *name = rules_secret_of(job->subject->former_policy);

	if (!name)
		return 0;
	return JOB_CALL(job, err, KUBE_DELETE, &kube_secrets, name, .body = json_object(),
			.forgiven = { ENOENT });
}

static int restore_policy(struct job *job, struct error *err)
{
	const struct subject *subject = job->subject;
	auto_json json_t *rules = NULL;

	if (!subject->policy || !subject->former_policy)
		return job_delete(job, &kube_policies, subject->policy, err);
	rules = rules_of_objects(subject->former_policy, NULL);
	return JOB_CALL(job, err, KUBE_MERGE, &kube_policies, kube_name(subject->policy),
			.body = json_pack("{s{sO} sO}", "metadata", "resourceVersion",
					  json_at(subject->policy, "metadata", "resourceVersion"),
					  "spec", json_at(rules, "spec")));
}

/* The rules that were read as the former are then older still, and may allow more. */
static bool followed_another_update(const struct subject *subject)
{
	return subject->policy_generation >
	       json_int(subject->former_policy, "metadata", "generation") + 1;
}

static int delete_new_secret(struct job *job, struct error *err)
{
	return job_delete(job, &kube_secrets, job->subject->secret, err);
}

/* Rules that are refused give way to the former. Those that are only slow stay: they may revoke. */
static void end_update(struct job *job, const struct error *failure)
{
	static stage_fn *const finish[] = { delete_former_secret, NULL };
	static stage_fn *const undo[] = { restore_policy, delete_new_secret, NULL };

	if (!failure)
		job_run(job, finish, job_end_empty);
	else if (job->subject->policy && ((failure->code != EACCES && failure->code != EINVAL) ||
					  followed_another_update(job->subject)))
		job_undo(job, finish, failure);
	else
		job_undo(job, undo, failure);
}

int serve_network(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { network_read_policy, network_make_secret,
					    network_write_policy, network_await_enforced, NULL };
	struct job *job;

	return job_with_options(request, CALL_NETWORK, 0, &job, err)
		       ?: job_run(job, stages, end_update);
}
