#include "gateway/lifecycle/stages.h"

#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/names.h"

int birth_make_fork(struct job *job, struct error *err)
{
	struct subject *subject = job->subject;
	auto_json json_t *manifest = NULL;
	int r = fork_manifest(job->snapshot, NULL, *job->key ? job->key : NULL, &manifest, err);

	if (r < 0)
		return error_msg(err, r == -ENOMEM ? ENOMEM : EINVAL, "%s", err->message);
	if (record_write(manifest, json_copy(job->record)) < 0 ||
	    json_object_update_new(json_at(manifest, "spec"),
				   json_pack("{so ss ss*}", "shutdownTime",
					     box_time(deadline_provisional_ms(job)),
					     "shutdownPolicy", "Delete", "operatingMode",
					     job->options.rules ? "Suspended" : NULL)) < 0)
		return error_oom(err);
	subject->made = subject->provisional = true;
	return JOB_CALL(job, err, KUBE_CREATE, &kube_sandboxes, .body = take_ptr(&manifest),
			.into = &subject->box.sandbox, .forgiven = { *job->key ? EEXIST : 0 });
}

/* A create that is repeated must not resume what has run and been paused since. */
int birth_release(struct job *job, struct error *err)
{
	struct box *box = &job->subject->box;
	int64_t now_ms = clock_wall_ms();

	if (!suspension_is_wanted(box->sandbox, now_ms) || kube_condition(box->sandbox, "Forked"))
		return 0;
	return JOB_CALL(job, err, KUBE_MERGE, &kube_sandboxes, kube_name(box->sandbox),
			.body = resumption_patch(box->sandbox, now_ms), .into = &box->sandbox);
}

int birth_arm_auto_pause(struct job *job, struct error *err)
{
	struct box *box = &job->subject->box;

	if (!box_pauses_at_deadline(box) || kube_annotation(box->sandbox, ANNOTATION_SUSPEND_AT))
		return 0;
	if (suspension_check(job_pod(job), err) < 0)
		return error_wrap(err, ENOSYS, "the option autoPause is not supported here");
	return JOB_CALL(job, err, KUBE_MERGE, &kube_sandboxes, kube_name(box->sandbox),
			.body = box_auto_pause_patch(box, deadline_wanted_ms(job)),
			.into = &box->sandbox);
}

int birth_start_timeout(struct job *job, struct error *err)
{
	if (!box_pauses_at_deadline(&job->subject->box))
		return deadline_settle(job, err);
	return deadline_set_shutdown(job, BOX_NO_DEADLINE, err);
}

int birth_discard(struct job *job, struct error *err)
{
	const struct box *box = &job->subject->box;

	if (!job->subject->made)
		return 0;
	return job_delete(job, box->claim ? &kube_claims : &kube_sandboxes, box_holder(box), err);
}
