/*
 * Pausing and resuming. The deadline and the Sandbox's mode may be in two objects, so the order of
 * the writes matters: between any two, a sandbox that runs has a deadline that will come.
 */
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/stages.h"
#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

static enum box_state state_of(const struct job *job)
{
	return box_state(&job->subject->box, clock_wall_ms());
}

int stage_demand_running(struct job *job, struct error *err)
{
	if (state_of(job) == BOX_RUNNING)
		return 0;
	return error_msg(err, EEXIST, "the sandbox is paused; connect to it first");
}

static int explain(const json_t *object, const char *condition, struct error *err)
{
	error_msg(err, EAGAIN, "%s", json_text(kube_condition(object, condition), "message") ?: "");
	return 0;
}

static int fail_gone(struct error *err)
{
	return error_msg(err, ENOENT, "the sandbox was deleted, or expired, meanwhile");
}

int judge_running(struct job *job, struct error *err)
{
	const struct box *box = &job->subject->box;
	int r;

	if (state_of(job) == BOX_GONE)
		return fail_gone(err);
	if (state_of(job) == BOX_PAUSED)
		return error_msg(err, EEXIST, "the sandbox has been paused");
	r = start_outcome(box->sandbox, err);
	if (r < 0)
		return error_wrap(err, r, "the sandbox cannot start");
	if (r == 0)
		return explain(box->sandbox, "Ready", err);
	/* A claim is Ready once its node enforces the policies that select it. */
	if (box->claim && !kube_condition_is_true(box->claim, "Ready"))
		return explain(box->claim, "Ready", err);
	return job_has_pod(job);
}

int stage_await_running(struct job *job, struct error *err)
{
	return job_await(job, judge_running, JOB_PATIENCE_MS, "the sandbox did not start", err);
}

/* A probe that fails must not keep a user from their work. */
static int judge_reachable(struct job *job, struct error *err)
{
	const json_t *ready = kube_condition(job->subject->box.sandbox, "Ready");

	return judge_running(job, err)
		       ?: text_after(json_text(ready, "message") ?: "", MESSAGE_POD_UNREADY) &&
				  job_has_pod(job);
}

static int await_reachable(struct job *job, struct error *err)
{
	return job_await(job, judge_reachable, JOB_PATIENCE_MS, "the sandbox did not start", err);
}

static int patch_sandbox(struct job *job, json_t *patch, struct error *err)
{
	struct box *box = &job->subject->box;

	return JOB_CALL(job, err, KUBE_MERGE, &kube_sandboxes, kube_name(box->sandbox),
			.body = patch, .into = &box->sandbox);
}

static int suspend(struct job *job, struct error *err)
{
	return patch_sandbox(job, suspension_patch(job->subject->box.sandbox), err);
}

static int run(struct job *job, struct error *err)
{
	return patch_sandbox(job, resumption_patch(job->subject->box.sandbox, clock_wall_ms()),
			     err);
}

/* ---- Pausing ---- */

static int check_saving(struct job *job, struct error *err)
{
	const json_t *pod = job_pod(job);

	if (pod && suspension_check(pod, err) < 0)
		return error_wrap(err, ENOSYS, "pause is not supported here");
	return 0;
}

static int put_off_end(struct job *job, struct error *err)
{
	const struct box *box = &job->subject->box;

	if (box_pauses_at_deadline(box) || box_deadline_ms(box) == BOX_NO_DEADLINE ||
	    box_deadline_ms(box) == BOX_NEVER_MS)
		return 0;
	return deadline_set(job, BOX_NEVER_MS, err);
}

static int judge_paused(struct job *job, struct error *err)
{
	const json_t *sandbox = job->subject->box.sandbox;
	int r;

	if (state_of(job) == BOX_GONE)
		return fail_gone(err);
	if (state_of(job) == BOX_RUNNING)
		return error_msg(err, EIO, "the sandbox was resumed before it had paused");
	r = suspension_outcome(sandbox, err);
	if (r < 0)
		return error_wrap(err, r, "the sandbox runs on");
	return r ?: explain(sandbox, "Suspended", err);
}

static int await_paused(struct job *job, struct error *err)
{
	return job_await(job, judge_paused, JOB_PATIENCE_MS,
			 "the sandbox is still pausing, and did not finish", err);
}

/* It leaves the caller time to try again. */
static int bring_back_end(struct job *job, struct error *err)
{
	int64_t least_ms = clock_wall_ms() + DEFAULT_TIMEOUT_S * 1000L;

	if (box_deadline_ms(&job->subject->box) != BOX_NEVER_MS)
		return 0;
	return deadline_set(job, MAX(job->subject->former_deadline_ms, least_ms), err);
}

static void end_pause(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { bring_back_end, run, NULL };

	if (failure && failure->code != ETIMEDOUT && failure->code != ENOSYS)
		job_undo(job, undo, failure);
	else
		job_end_empty(job, failure);
}

static void end_paused_already(struct job *job, const struct error *failure)
{
	if (failure)
		request_fail(job->request, failure);
	else
		request_refuse(job->request, EEXIST, "the sandbox is paused already");
}

int serve_pause(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { check_saving, suspend, put_off_end, await_paused,
					    NULL };
	/* The last try may have been cut short between its two writes. */
	static stage_fn *const again[] = { put_off_end, NULL };
	struct job *job;
	int r = job_with_options(request, CALL_PAUSE, 0, &job, err);

	if (r < 0)
		return r;
	job->subject->former_deadline_ms = box_deadline_ms(&job->subject->box);
	return state_of(job) == BOX_PAUSED ? job_run(job, again, end_paused_already)
					   : job_run(job, stages, end_pause);
}

/* ---- Resuming ---- */

static int allow_for_start(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;
	int64_t former_ms = box_deadline_ms(&subject->box);

	subject->former_deadline_ms = former_ms;
	subject->provisional =
		box_pauses_at_deadline(&subject->box) || former_ms == BOX_NEVER_MS ||
		(former_ms != BOX_NO_DEADLINE && former_ms < deadline_provisional_ms(job));
	return subject->provisional ? deadline_set(job, deadline_provisional_ms(job), err) : 0;
}

static int restore_end(struct job *job, struct error *err)
{
	return job->subject->provisional ? deadline_set(job, job->subject->former_deadline_ms, err)
					 : 0;
}

static void answer_with(struct job *job, unsigned status, const struct error *failure)
{
	if (failure)
		request_fail(job->request, failure);
	else
		request_reply(job->request, status, job_describe(job));
}

/* One that cannot resume is paused again, or it would expire and take its save along. */
static void end_resume(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { suspend, restore_end, NULL };

	if (failure && failure->code != EEXIST)
		job_undo(job, undo, failure);
	else
		answer_with(job, 201, failure);
}

static int resume(struct job *job)
{
	static stage_fn *const stages[] = { allow_for_start, run, await_reachable, deadline_settle,
					    NULL };

	return job_run(job, stages, end_resume);
}

int serve_resume(struct request *request, struct error *err)
{
	struct job *job;
	int r = job_with_options(request, CALL_CONNECT, OLD_DEFAULT_TIMEOUT_S, &job, err);

	if (r < 0)
		return r;
	if (state_of(job) == BOX_RUNNING)
		return error_msg(err, EEXIST, "the sandbox is running already");
	return resume(job);
}

static void end_connect(struct job *job, const struct error *failure)
{
	answer_with(job, 200, failure);
}

/* Whoever may only look at a sandbox, or run commands in it, can still connect. */
static void end_extension(struct job *job, const struct error *failure)
{
	static stage_fn *const stages[] = { await_reachable, NULL };

	if (failure && failure->code != EACCES)
		request_fail(job->request, failure);
	else
		job_run(job, stages, end_connect);
}

int serve_connect(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { deadline_extend, NULL };
	struct job *job;
	int r = job_with_options(request, CALL_CONNECT, DEFAULT_TIMEOUT_S, &job, err);

	if (r < 0)
		return r;
	return state_of(job) == BOX_PAUSED ? resume(job) : job_run(job, stages, end_extension);
}
