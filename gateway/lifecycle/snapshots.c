/* The SDKs' snapshots: those SandboxSnapshots that record how to make a Sandbox from them. */
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/query.h"
#include "gateway/lifecycle/stages.h"
#include "lib/fork.h"
#include "lib/names.h"
#include "lib/text.h"

/* Longer than a fork of MAX_FORKS can need it. */
#define PASSING_TTL "2h"

int snapshot_read_sandbox(struct job *job, struct error *err)
{
	return JOB_CALL(job, err, KUBE_GET, &kube_sandboxes, kube_name(job->subject->box.sandbox),
			.into = &job->subject->box.sandbox);
}

static int make(struct job *job, const char *name, bool passing, struct error *err)
{
	const json_t *sandbox = job->subject->box.sandbox;
	auto_json json_t *manifest = NULL;
	int r;

	if (!text_equal(kube_uid(sandbox), kube_uid(job->request->sandbox)))
		return error_msg(err, ENOENT, "the sandbox %s was not found", job->request->id);
	r = fork_snapshot_manifest(sandbox, name, PASSING_TTL, &manifest, err)
		    ?: fork_record_confinement(manifest, job->subject->former_policy, err);
	if (r < 0)
		return r;
	if (passing)
		json_object_del(json_at(manifest, "metadata"), "labels");
	if (*job->digest && record_write(manifest, json_pack("{ss}", "request", job->digest)) < 0)
		return error_oom(err);
	job->made_snapshot = true;
	return JOB_CALL(job, err, KUBE_CREATE, &kube_snapshots, .body = take_ptr(&manifest),
			.into = &job->snapshot, .forgiven = { *job->key ? EEXIST : 0 });
}

int snapshot_make_passing(struct job *job, struct error *err)
{
	return make(job, NULL, true, err);
}

static int judge_snapshot(struct job *job, struct error *err)
{
	const json_t *forkable = kube_condition(job->snapshot, "Forkable");
	int r = snapshot_outcome(job->snapshot, err);

	if (r < 0)
		return error_wrap(err, r, "the snapshot failed");
	if (r == 0)
		error_msg(err, EAGAIN, "%s",
			  json_text(kube_condition(job->snapshot, "Ready"), "message") ?: "");
	if (r > 0 && !kube_condition_is_true(job->snapshot, "Forkable"))
		return error_msg(err, EINVAL, "the sandbox cannot be forked: %s",
				 json_text(forkable, "message") ?: "");
	return r;
}

int snapshot_await(struct job *job, struct error *err)
{
	return job_poll(job, &kube_snapshots, &job->snapshot, judge_snapshot, JOB_PATIENCE_MS,
			"the snapshot was not taken", err);
}

int snapshot_discard(struct job *job, struct error *err)
{
	return job->made_snapshot ? job_delete(job, &kube_snapshots, job->snapshot, err) : 0;
}

/* ---- Creating ---- */

static const char *chosen_name(const struct job *job)
{
	return *job->options.name ? job->options.name : *job->key ? job->key : NULL;
}

static int make_lasting(struct job *job, struct error *err)
{
	return make(job, chosen_name(job), false, err);
}

static int read_earlier(struct job *job, struct error *err)
{
	if (job->forgave != EEXIST)
		return 0;
	job->made_snapshot = false;
	return JOB_CALL(job, err, KUBE_GET, &kube_snapshots, chosen_name(job),
			.into = &job->snapshot);
}

static int check_earlier(struct job *job, struct error *err)
{
	auto_json json_t *record = record_read(job->snapshot);

	if (job->made_snapshot || text_equal(json_text(record, "request"), job->digest))
		return 0;
	return error_msg(err, EEXIST, "another request has made the snapshot %s", chosen_name(job));
}

static int lift_ttl(struct job *job, struct error *err)
{
	return JOB_CALL(job, err, KUBE_MERGE, &kube_snapshots, kube_name(job->snapshot),
			.body = json_pack("{s{sn}}", "spec", "ttl"));
}

static json_t *describe(const json_t *snapshot)
{
	const char *name = kube_name(snapshot);

	return json_pack("{ss+ s[s+]}", "snapshotID", name, SNAPSHOT_TAG, "names", name,
			 SNAPSHOT_TAG);
}

static void end_create(struct job *job, const struct error *failure)
{
	static stage_fn *const undo[] = { snapshot_discard, NULL };

	if (failure)
		job_undo(job, undo, failure);
	else
		request_reply(job->request, 201, describe(job->snapshot));
}

int serve_snapshot(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = {
		stage_demand_running,
		network_read_policy,
		snapshot_read_sandbox,
		make_lasting,
		read_earlier,
		check_earlier,
		snapshot_await,
		lift_ttl,
		NULL,
	};
	struct job *job;

	return job_with_options(request, CALL_SNAPSHOT, 0, &job, err)
	       ?: job_read_key(job, err)
	       ?: job_run(job, stages, end_create);
}

/* ---- Listing and deleting ---- */

static int read_page(struct job *job, struct error *err)
{
	char suffix[SNAPSHOT_QUERY_SIZE];

	return snapshot_query(job->request->query, suffix, err)
		       ?: JOB_CALL(job, err, KUBE_GET, &kube_snapshots, .suffix = suffix,
				   .into = &job->answer);
}

static void end_list(struct job *job, const struct error *failure)
{
	const char *next = json_text(job->answer, "metadata", "continue");
	const json_t *snapshot;
	json_t *items;
	size_t i;

	if (failure) {
		request_fail(job->request, failure);
		return;
	}
	items = json_array();
	json_array_foreach(json_at(job->answer, "items"), i, snapshot)
		if (!kube_is_deleting(snapshot) && kube_condition_is_true(snapshot, "Ready") &&
		    json_array_append_new(items, describe(snapshot)) < 0)
			json_decref(take_ptr(&items));
	if (!text_empty(next))
		request_add_text(job->request, "X-Next-Token", next);
	request_reply(job->request, 200, items);
}

int serve_snapshot_list(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { read_page, NULL };
	struct job *job;

	return job_new(request, &job, err) ?: job_run(job, stages, end_list);
}

static int read_named(struct job *job, struct error *err)
{
	if (template_id_parse(job->request->operand, job->options.name, NULL) < 0)
		return 0;
	return JOB_CALL(job, err, KUBE_GET, &kube_snapshots, job->options.name,
			.into = &job->snapshot, .forgiven = { ENOENT });
}

/* So never a pool, nor the save that a paused sandbox lives in. */
static int delete_named(struct job *job, struct error *err)
{
	if (!kube_label(job->snapshot, LABEL_SNAPSHOT_OF) || kube_is_deleting(job->snapshot))
		return error_msg(err, ENOENT,
				 "the snapshot was not found; pools are deleted with kubectl");
	return job_delete(job, &kube_snapshots, job->snapshot, err);
}

int serve_snapshot_delete(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { read_named, delete_named, NULL };
	struct job *job;

	return job_new(request, &job, err) ?: job_run(job, stages, job_end_empty);
}
