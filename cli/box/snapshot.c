#include "cli/box/snapshot.h"

#include "cli/box/policy.h"
#include "lib/clock.h"
#include "lib/duration.h"
#include "lib/fork.h"
#include "lib/kube/value.h"
#include "lib/names.h"

int snapshot_begin(struct ledger *ledger, const struct box *box, const char *name, int64_t ttl_s,
		   json_t **ret, struct error *err)
{
	auto_json json_t *pod = NULL, *policies = NULL, *manifest = NULL;
	char ttl[DURATION_TEXT_SIZE];
	const json_t *policy;
	size_t i;
	int r;

	duration_format(ttl, ttl_s);
	/* Without a pod, the snapshot would wait for one. */
	if ((r = box_pod(ledger->cluster, box, &pod, err)) < 0 ||
	    (r = policy_list_owned(ledger->cluster, box, &policies, err)) < 0 ||
	    (r = fork_snapshot_manifest(box->sandbox, name, ttl_s ? ttl : NULL, &manifest, err)) <
		    0)
		return r;
	json_array_foreach(policies, i, policy)
		r = r ?: fork_record_confinement(manifest, policy, err);
	return r ?: ledger_create(ledger, &kube_snapshots, take_ptr(&manifest), ret, err);
}

static int judge(UNUSED void *ctx, const json_t *snapshot, UNUSED bool at_leisure,
		 struct error *why)
{
	const json_t *ready = kube_condition(snapshot, "Ready");
	int r = snapshot_outcome(snapshot, why);

	if (!snapshot || text_equal(json_text(ready, "reason"), "SandboxNotFound"))
		return error_msg(why, ENOENT, "the %s was deleted: `sunaba ls` shows what is left",
				 snapshot ? "sandbox" : "snapshot");
	if (r < 0)
		return error_msg(why, r,
				 "%.400s; `sunaba ls snapshots` shows the others and their sizes",
				 why->message);
	error_format(why, 0, json_text(ready, "message"), "taking the snapshot");
	return r;
}

int snapshot_await(const struct cluster *cluster, json_t **snapshot,
		   const struct patience *patience, struct error *err)
{
	const struct wait wait = { &kube_snapshots, kube_name(*snapshot), kube_uid(*snapshot),
				   judge, NULL };
	json_t *stored;
	int r = wait_for(cluster, &wait, patience, &stored, err);

	if (r < 0)
		return r;
	json_decref(*snapshot);
	*snapshot = stored;
	return 0;
}

int snapshot_find(const struct cluster *cluster, const char *name, json_t **ret, struct error *err)
{
	const char *bare = text_after(name, "snapshot/") ?: name;
	int r = cluster_get(cluster, &kube_snapshots, bare, ret, err);

	if (r == -ENOENT)
		return error_msg(
			err, r, "namespace %s has no snapshot %s: `sunaba ls snapshots` lists them",
			cluster->namespace, bare);
	return r;
}

static int check_forkable(const json_t *snapshot, struct error *err)
{
	const json_t *forkable = kube_condition(snapshot, "Forkable");

	if (snapshot_outcome(snapshot, err) < 0)
		return error_wrap(err, EIO, "take another snapshot, since %s is of no use",
				  kube_name(snapshot));
	if (text_equal(json_text(forkable, "status"), "False") &&
	    !text_equal(json_text(forkable, "reason"), "NotReady"))
		return error_msg(err, EINVAL, "it cannot be forked: %s; %s",
				 json_text(forkable, "message") ?: "",
				 text_equal(json_text(forkable, "reason"), "Reserved")
					 ? "resume its sandbox, and fork that"
					 : "keep its claims as disk images, by a SandboxProfile");
	return 0;
}

int snapshot_fork_manifest(const struct cluster *cluster, const json_t *snapshot, json_t **ret,
			   struct error *err)
{
	const char *name = json_text(snapshot, "spec", "sandboxName");
	auto_json json_t *source = NULL, *manifest = NULL;
	int r = check_forkable(snapshot, err);

	/* One that was written by hand does not say what its Sandbox was like. */
	if (r == 0 && name && !kube_annotation(snapshot, ANNOTATION_RECIPE))
		r = cluster_get(cluster, &kube_sandboxes, name, &source, err);
	if ((r < 0 && r != -ENOENT) ||
	    (r = fork_manifest(snapshot, source, NULL, &manifest, err)) < 0)
		return r;
	/* So that a selector finds a fork as it found the original. */
	if (json_object_set_new(
		    json_at(manifest, "metadata"), "labels",
		    json_copy(json_at(manifest, "spec", "podTemplate", "metadata", "labels"))) < 0)
		return error_oom(err);
	*ret = take_ptr(&manifest);
	return 0;
}

/* ---- Showing ---- */

const struct column snapshot_columns[] = {
	{ "NAME", "name", .form = COLUMN_PLAIN },
	{ "STATE", "state", .form = COLUMN_PLAIN },
	{ "SANDBOX", "sandbox", .form = COLUMN_PLAIN },
	{ "SIZE", "sizeBytes", .form = COLUMN_BYTES },
	{ "AGE", "createdAt", .form = COLUMN_AGE },
	{ "TTL", "expiresAt", .form = COLUMN_LEFT },
	{ "FORKABLE", "forkable", .form = COLUMN_PLAIN },
	{ "DURABLE", "durable", .wide = true },
	{ "ID", "id", .wide = true },
	{ "NODE", "node", .wide = true },
	{ "MESSAGE", "message", .form = COLUMN_PLAIN },
	{ 0 },
};

json_t *snapshot_summary(const json_t *snapshot)
{
	const json_t *ready = kube_condition(snapshot, "Ready"),
		     *status = json_at(snapshot, "status");
	const char *created = json_text(snapshot, "metadata", "creationTimestamp");
	const char *ttl = json_text(snapshot, "spec", "ttl");
	bool is_ready = kube_condition_is_true(snapshot, "Ready");
	json_t *end = NULL;
	int64_t start_ms, ttl_s;

	if (created && ttl && kube_time_parse(created, &start_ms) == 0 &&
	    duration_parse(ttl, &ttl_s) == 0)
		end = kube_time(start_ms + ttl_s * 1000);
	return json_pack(
		"{ss ss ss* ss ss* ss* sO* sb sb ss* ss* so*}", "name", kube_name(snapshot),
		"namespace", kube_namespace(snapshot), "id", json_text(status, "id"), "state",
		is_ready ? "Ready" : json_text(ready, "reason") ?: "Pending", "message",
		is_ready ? NULL : json_text(ready, "message"), "sandbox",
		json_text(snapshot, "spec", "sandboxName"), "sizeBytes", json_at(status, "sizeBytes"),
		"forkable", kube_condition_is_true(snapshot, "Forkable"), "durable",
		kube_condition_is_true(snapshot, "Durable"), "node", json_text(status, "node"),
		"createdAt", created, "expiresAt", end);
}
