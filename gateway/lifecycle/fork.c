/*
 * Forking: one snapshot, and then a Sandbox for each fork. All are made before any is waited for,
 * so they start side by side, and each succeeds or fails on its own.
 */
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/stages.h"
#include "gateway/status.h"
#include "lib/clock.h"

/* Notes how the subject fared, and moves on to the next fork, or from the last to the parent. */
static bool advance(struct job *job, const struct error *failure)
{
	if (failure && !job->subject->failure.code)
		job->subject->failure = *failure;
	job->subject = job->subject == &job->first ? job->forks : job->subject + 1;
	if (job->subject < job->forks + job->options.count)
		return true;
	job->subject = &job->first;
	return false;
}

static json_t *result_of(struct job *job)
{
	const struct error *failure = &job->subject->failure;

	if (!failure->code)
		return json_pack("{so}", "sandbox", job_describe(job));
	return json_pack("{s{si so}}", "error", "code", (int)status_for(failure->code), "message",
			 session_text(span_from(failure->message)));
}

static void answer(struct job *job, UNUSED const struct error *failure)
{
	json_t *results = json_array();

	while (advance(job, NULL))
		if (json_array_append_new(results, result_of(job)) < 0)
			json_decref(take_ptr(&results));
	request_reply(job->request, 201, results);
}

static void discard_next(struct job *job, UNUSED const struct error *failure)
{
	static stage_fn *const stages[] = { birth_discard, NULL };
	/* Forks that run no longer need it. */
	static stage_fn *const last[] = { snapshot_discard, NULL };

	while (advance(job, NULL)) {
		if (job->subject->failure.code) {
			job_run(job, stages, discard_next);
			return;
		}
	}
	job_run(job, last, answer);
}

/* Starts the stages for the next fork that has not failed, if there is one. */
static bool run_next(struct job *job, const struct error *failure, stage_fn *const *stages,
		     job_end_fn *end)
{
	for (; advance(job, failure); failure = NULL) {
		if (!job->subject->failure.code) {
			job_run(job, stages, end);
			return true;
		}
	}
	return false;
}

/* Only now, so that the first does not lose the time that the last took. */
static void time_next(struct job *job, const struct error *failure)
{
	static stage_fn *const stages[] = { birth_arm_auto_pause, birth_start_timeout, NULL };

	if (!run_next(job, failure, stages, time_next))
		discard_next(job, NULL);
}

static void await_next(struct job *job, const struct error *failure)
{
	/* A ceiling that selects by label shows only once there is a pod. */
	static stage_fn *const stages[] = { stage_await_running, network_await_enforced, NULL };

	if (!run_next(job, failure, stages, await_next))
		time_next(job, NULL);
}

static void make_next(struct job *job, const struct error *failure)
{
	static stage_fn *const stages[] = { birth_make_fork,	  network_make_secret,
					    network_write_policy, network_await_enforced,
					    birth_release,	  NULL };

	if (!run_next(job, failure, stages, make_next))
		await_next(job, NULL);
}

static int inherit_record(struct job *job, struct error *err)
{
	const struct box *box = &job->subject->box;
	auto_json json_t *parent = box_record(box);

	job->record =
		json_pack("{ss sI sO* sO*}", "template", box_template(box, parent), "startedMs",
			  (json_int_t)clock_wall_ms(), "metadata", json_at(parent, "metadata"),
			  "autoPause", json_at(parent, "autoPause"));
	return job->record ? 0 : error_oom(err);
}

static void end_snapshot(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { snapshot_discard, NULL };

	if (failure)
		job_undo(job, undo, failure);
	else
		make_next(job, NULL);
}

int serve_fork(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = {
		stage_demand_running, network_read_policy,   network_read_secret,
		network_adopt_rules,  snapshot_read_sandbox, snapshot_make_passing,
		snapshot_await,	      inherit_record,	     NULL,
	};
	struct job *job;

	return job_with_options(request, CALL_FORK, DEFAULT_TIMEOUT_S, &job, err)
		       ?: job_run(job, stages, end_snapshot);
}
