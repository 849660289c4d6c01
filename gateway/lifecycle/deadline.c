/* When a sandbox ends: its timeout, and a kill. */
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/stages.h"
#include "lib/clock.h"

#define VANISH_PATIENCE_MS 2000

int deadline_set(struct job *job, int64_t deadline_ms, struct error *err)
{
	struct box *box = &job->subject->box;

	if (box_pauses_at_deadline(box))
		return JOB_CALL(job, err, KUBE_MERGE, &kube_sandboxes, kube_name(box->sandbox),
				.body = box_auto_pause_patch(box, deadline_ms),
				.into = &box->sandbox);
	return deadline_set_shutdown(job, deadline_ms, err);
}

int deadline_set_shutdown(struct job *job, int64_t deadline_ms, struct error *err)
{
	struct box *box = &job->subject->box;

	return JOB_CALL(job, err, KUBE_MERGE, box->claim ? &kube_claims : &kube_sandboxes,
			kube_name(box_holder(box)), .body = box_shutdown_patch(box, deadline_ms),
			.into = box->claim ? &box->claim : &box->sandbox);
}

int64_t deadline_wanted_ms(const struct job *job)
{
	return clock_wall_ms() + job->options.timeout_ms;
}

int64_t deadline_provisional_ms(const struct job *job)
{
	return deadline_wanted_ms(job) + JOB_PATIENCE_MS;
}

int deadline_settle(struct job *job, struct error *err)
{
	return job->subject->provisional ? deadline_set(job, deadline_wanted_ms(job), err) : 0;
}

int deadline_extend(struct job *job, struct error *err)
{
	int64_t deadline_ms = box_deadline_ms(&job->subject->box);

	if (deadline_ms == BOX_NO_DEADLINE
		    ? !box_pauses_at_deadline(&job->subject->box)
		    : deadline_ms != BOX_NEVER_MS && deadline_ms >= deadline_wanted_ms(job))
		return 0;
	return deadline_set(job, deadline_wanted_ms(job), err);
}

static int replace_deadline(struct job *job, struct error *err)
{
	return deadline_set(job, deadline_wanted_ms(job), err);
}

int serve_timeout(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { stage_demand_running, replace_deadline, NULL };
	struct job *job;

	return job_with_options(request, CALL_TIMEOUT, 0, &job, err)
		       ?: job_run(job, stages, job_end_empty);
}

int serve_refresh(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { stage_demand_running, deadline_extend, NULL };
	struct job *job;

	return job_with_options(request, CALL_REFRESH, OLD_DEFAULT_TIMEOUT_S, &job, err)
		       ?: job_run(job, stages, job_end_empty);
}

/* First, or it would be given another Sandbox. */
static int delete_claim(struct job *job, struct error *err)
{
	return job_delete(job, &kube_claims, job->subject->box.claim, err);
}

/* The garbage collector would do it too, but commands must stop working now. */
static int delete_sandbox(struct job *job, struct error *err)
{
	return job_delete(job, &kube_sandboxes, job->subject->box.sandbox, err);
}

static int judge_vanished(struct job *job, UNUSED struct error *err)
{
	return kube_is_deleting(job->subject->box.sandbox);
}

static int await_vanished(struct job *job, struct error *err)
{
	return job_await(job, judge_vanished, VANISH_PATIENCE_MS, NULL, err);
}

int serve_kill(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { delete_claim, delete_sandbox, await_vanished, NULL };
	struct job *job;

	return job_new(request, &job, err) ?: job_run(job, stages, job_end_empty);
}
