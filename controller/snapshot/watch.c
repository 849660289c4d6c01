/* Which changes become orders and Events, and which snapshots, plans and Sandboxes they wake. */
#include "controller/snapshot/snapshot.h"

#include "controller/api/sandbox_save.h"
#include "controller/index.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/snapshot/ledger.h"
#include "controller/snapshot/record.h"
#include "controller/snapshot/restore.h"
#include "controller/snapshot/status.h"
#include "lib/names.h"
#include "lib/shortage.h"

/* In the index. The other keys are Sandboxes' names, which this cannot be. */
#define KEY_WAITING "(waiting)"

static json_t *filed_under(const struct controller *controller, const char *namespace,
			   const char *key)
{
	auto_json json_t *found = json_object();

	return index_collect(controller->snapshots, namespace, key,
			     kube_cache_in(controller->caches[CACHE_SNAPSHOTS], namespace),
			     found) < 0
		       ? NULL
		       : take_ptr(&found);
}

json_t *snapshots_of(const struct controller *controller, const char *namespace,
		     const char *sandbox)
{
	return filed_under(controller, namespace, sandbox);
}

void snapshot_on_report(void *ctx, const char *namespace, const char *name)
{
	struct controller *controller = ctx;

	kube_queue_add(controller->queues[QUEUE_SNAPSHOTS], namespace, name);
}

static void wake_filed(struct controller *controller, const char *namespace, const char *key)
{
	auto_json json_t *found = NULL;
	const json_t *snapshot;
	const char *name;

	if (!key || !kube_cache_in(controller->caches[CACHE_SNAPSHOTS], namespace))
		return;
	found = filed_under(controller, namespace, key);
	shortage_unless(found);
	json_object_foreach(found, name, snapshot)
		if (snapshot_stage(snapshot) == SNAPSHOT_WAITING)
			snapshot_on_report(controller, namespace, name);
}

static void wake_sandbox(struct controller *controller, const char *namespace, const char *name)
{
	if (name && !controller->settings->external_api)
		kube_queue_add(controller->queues[QUEUE_SANDBOXES], namespace, name);
}

static void review_pod(struct controller *controller, const json_t *pod)
{
	planner_mark(controller->planner, pod);
	wake_sandbox(controller, kube_namespace(pod), owning_sandbox(pod));
}

void snapshot_on_plan(struct controller *controller, const json_t *pod)
{
	if (restore_wish_of(pod).name && !pod_has_started(pod))
		wake_sandbox(controller, kube_namespace(pod), owning_sandbox(pod));
}

void snapshot_on_restored(void *ctx, const char *namespace, const char *pod)
{
	struct controller *controller = ctx;

	wake_sandbox(
		controller, namespace,
		owning_sandbox(kube_cache_get(controller->caches[CACHE_PODS], namespace, pod)));
}

static void review_forks(struct controller *controller, const json_t *snapshot)
{
	const char *namespace = kube_namespace(snapshot), *name;
	json_t *pods = kube_cache_in(controller->caches[CACHE_PODS], namespace);
	json_t *sandboxes = kube_cache_in(controller->caches[CACHE_SANDBOXES], namespace);
	const json_t *each;

	json_object_foreach(pods, name, each)
		if (text_equal(restore_wish_of(each).name, kube_name(snapshot)))
			review_pod(controller, each);
	json_object_foreach(sandboxes, name, each)
		if (text_equal(restore_wish_of_sandbox(each).name, kube_name(snapshot)))
			wake_sandbox(controller, namespace, name);
}

static void review_users(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *namespace = kube_namespace(new ?: old);
	const char *sandbox = json_text(new ?: old, "spec", "sandboxName");

	if (snapshot_is_save(new ?: old) && sandbox) {
		wake_sandbox(controller, namespace, sandbox);
		planner_mark(controller->planner,
			     kube_cache_get(controller->caches[CACHE_PODS], namespace, sandbox));
	}
	/* So that suspending thousands of Sandboxes does not take the square of that. */
	if (!snapshot_is_reserved(old ?: new) || !snapshot_is_reserved(new ?: old))
		review_forks(controller, new ?: old);
}

static int follow_order(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *before = snapshot_order_node(old), *now = snapshot_order_node(new);

	if (before && !text_equal(before, now))
		fleet_withdraw_order(controller->fleet, before, snapshot_id(old));
	return now ? fleet_order(controller->fleet, now, snapshot_id(new), snapshot_order(new)) : 0;
}

static int file(struct controller *controller, const json_t *old, const json_t *new)
{
	auto_strv struct strv keys = { 0 };

	if (json_text(new, "spec", "sandboxName")) {
		strv_add(&keys, "%s", json_text(new, "spec", "sandboxName"));
		if (snapshot_stage(new) == SNAPSHOT_WAITING)
			strv_add(&keys, KEY_WAITING);
	}
	return index_put(controller->snapshots, new ?: old, &keys);
}

static bool turned(const json_t *old, const json_t *new, const char *type, const char *reason)
{
	return text_equal(json_text(kube_condition(new, type), "reason"), reason) &&
	       !text_equal(json_text(kube_condition(old, type), "reason"), reason);
}

/* An Event follows a change of the stored status, so neither a pass nor a new leader repeats it. */
static void announce(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *node = json_text(new, "status", "node") ?: "";
	char message[400];

	if ((snapshot_stage(new) == SNAPSHOT_FAILED && snapshot_stage(old) != SNAPSHOT_FAILED) ||
	    turned(old, new, "Ready", REASON_SNAPSHOT_LOST) ||
	    turned(old, new, "Ready", "DeleteFailed"))
		controller_warn_of(controller, CACHE_SNAPSHOTS, new, "Ready");
	if (turned(old, new, "Durable", "UploadFailed"))
		controller_warn_of(controller, CACHE_SNAPSHOTS, new, "Durable");
	if (turned(old, new, "Ready", "Stored")) {
		text_print(message, sizeof(message), "The node %s has %s %lld bytes", node,
			   snapshot_is_import(new) ? "found" : "stored",
			   json_int(new, "status", "sizeBytes"));
		controller_inform(controller, CACHE_SNAPSHOTS, new, "Stored", message);
	}
	if (turned(old, new, "Durable", "Uploaded") && !snapshot_is_import(new))
		controller_inform(controller, CACHE_SNAPSHOTS, new, "Uploaded",
				  snapshot_message(new, "Durable"));
}

static void announce_save(struct controller *controller, const json_t *old, const json_t *new)
{
	const json_t *sandbox =
		kube_cache_get(controller->caches[CACHE_SANDBOXES], kube_namespace(new),
			       json_text(new, "spec", "sandboxName") ?: "");
	enum snapshot_stage stage = snapshot_stage(new);
	bool advanced = stage != snapshot_stage(old);
	char message[1024];

	if (!sandbox ||
	    !text_equal(kube_uid(sandbox), json_text(new, "spec", "save", "sandboxUID")))
		return;
	if (advanced && stage == SNAPSHOT_FAILED) {
		text_print(message, sizeof(message), "The save %s failed. %s", kube_name(new),
			   snapshot_message(new, "Ready"));
		controller_warn(controller, CACHE_SANDBOXES, sandbox, REASON_SAVE_FAILED, message);
	} else if (advanced && stage == SNAPSHOT_STORED) {
		text_print(message, sizeof(message),
			   "The pod's memory and disks are in the SandboxSnapshot %s",
			   kube_name(new));
		controller_inform(controller, CACHE_SANDBOXES, sandbox, "Saved", message);
	} else if (stage == SNAPSHOT_STORED && kube_is_deleting(new) && !kube_is_deleting(old) &&
		   !kube_is_deleting(sandbox) && !json_at(new, "status", "resumedBy")) {
		text_print(message, sizeof(message),
			   "The save %s was deleted, so the next pod starts without it",
			   kube_name(new));
		controller_warn(controller, CACHE_SANDBOXES, sandbox, "SaveDiscarded", message);
	}
}

/* Whether a capture that waits may now go ahead, or know that it never can. */
static bool frees_room(const json_t *old, const json_t *new)
{
	if (!old || (new &&snapshot_stage(new) == SNAPSHOT_ORDERED))
		return false;
	return !new || snapshot_stage(old) != snapshot_stage(new);
}

static void on_snapshot(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *namespace = kube_namespace(new ?: old);

	shortage_unless(ledger_follow(controller->ledger, old, new) == 0);
	shortage_unless(file(controller, old, new) == 0);
	shortage_unless(follow_order(controller, old, new) == 0);
	if (new)
		snapshot_on_report(controller, namespace, kube_name(new));
	if (!controller_is_synced(controller))
		return;
	if (old && new)
		announce(controller, old, new);
	if (old && new &&snapshot_is_save(new))
		announce_save(controller, old, new);
	if (frees_room(old, new))
		wake_filed(controller, namespace, KEY_WAITING);
	review_users(controller, old, new);
}

void snapshot_repair(struct controller *controller)
{
	json_t *all = kube_cache_all(controller->caches[CACHE_SNAPSHOTS]), *snapshots, *each;
	const char *namespace, *name;

	shortage_unless(ledger_recount(controller->ledger, all) == 0);
	json_object_foreach(all, namespace, snapshots)
		json_object_foreach(snapshots, name, each)
			shortage_unless(file(controller, NULL, each) == 0 &&
					follow_order(controller, NULL, each) == 0);
}

static bool same_label(const json_t *old, const json_t *new, const char *key)
{
	return text_equal(kube_label(old, key) ?: "", kube_label(new, key) ?: "");
}

static void on_node(struct controller *controller, const json_t *old, const json_t *new)
{
	json_t *orders = fleet_orders(controller->fleet, kube_name(new ?: old));
	json_t *all = kube_cache_all(controller->caches[CACHE_PODS]), *pods;
	const char *key, *name;
	const json_t *each;

	if (!old || !new)
		json_object_foreach(orders, key, each)
			snapshot_on_report(controller, json_text(each, "namespace"),
					   json_text(each, "name"));
	if (!controller_is_synced(controller) ||
	    (same_label(old, new, LABEL_CPU) && same_label(old, new, KEY_ACCELERATOR)))
		return;
	json_object_foreach(all, key, pods)
		json_object_foreach(pods, name, each)
			if (restore_wish_of(each).name && !pod_has_started(each))
				review_pod(controller, each);
}

static void on_pod(struct controller *controller, const json_t *old, const json_t *new)
{
	const json_t *pod = new ?: old;

	wake_filed(controller, kube_namespace(pod), owning_sandbox(pod));
	if (old && new &&
	    ((kube_is_deleting(new) &&
	      json_at(fleet_plan(controller->fleet, kube_uid(new)), "saveOnEviction")) ||
	     !restore_wishes_agree(restore_wish_of(old), restore_wish_of(new)) ||
	     (restore_wish_of(new).name && !json_equal(json_at(old, "spec", "fingerprint"),
						       json_at(new, "spec", "fingerprint")))))
		planner_mark(controller->planner, new);
}

static void on_sandbox(struct controller *controller, const json_t *sandbox)
{
	const json_t *pod = kube_cache_get(controller->caches[CACHE_PODS], kube_namespace(sandbox),
					   kube_name(sandbox));

	wake_filed(controller, kube_namespace(sandbox), kube_name(sandbox));
	if (restore_wish_of(pod).resumes || pod_is_evicted(pod))
		planner_mark(controller->planner, pod);
}

void snapshot_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		      const json_t *new)
{
	if (cache == CACHE_SNAPSHOTS)
		on_snapshot(controller, old, new);
	else if (cache == CACHE_NODES)
		on_node(controller, old, new);
	else if (cache == CACHE_PODS)
		on_pod(controller, old, new);
	else if (cache == CACHE_SANDBOXES)
		on_sandbox(controller, new ?: old);
}
