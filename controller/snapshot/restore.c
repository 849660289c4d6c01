#include "controller/snapshot/restore.h"

#include "controller/api/lineage.h"
#include "controller/pod.h"
#include "controller/snapshot/fingerprint.h"
#include "controller/snapshot/record.h"
#include "lib/names.h"
#include "lib/text.h"

struct restore_wish restore_wish_of(const json_t *pod)
{
	const char *save = kube_annotation(pod, ANNOTATION_RESUME_FROM);

	return (struct restore_wish){ save ?: kube_annotation(pod, ANNOTATION_RESTORE_FROM),
				      kube_annotation(pod, ANNOTATION_RESTORE_MODE), save != NULL };
}

struct restore_wish restore_wish_of_sandbox(const json_t *sandbox)
{
	const json_t *template = json_at(sandbox, "spec", "podTemplate");

	return (struct restore_wish){
		.name = kube_annotation(template, ANNOTATION_RESTORE_FROM)
				?: kube_annotation(sandbox, ANNOTATION_RESTORE_FROM),
		.mode = kube_annotation(template, ANNOTATION_RESTORE_MODE)
				?: kube_annotation(sandbox, ANNOTATION_RESTORE_MODE),
	};
}

bool restore_wishes_agree(struct restore_wish a, struct restore_wish b)
{
	if (!a.name || !b.name)
		return !a.name && !b.name;
	return text_equal(a.name, b.name) && a.resumes == b.resumes &&
	       text_equal(a.mode ?: MODE_MEMORY, b.mode ?: MODE_MEMORY);
}

bool restore_is_disks_only(struct restore_wish wish)
{
	return text_equal(wish.mode, MODE_DISKS);
}

/* Turns the cause into the whole sentence. */
static int explain(struct restore_wish wish, int code, struct error *err)
{
	struct error cause = *err;

	if (code == -ENOMEM)
		return code;
	if (code == -EAGAIN)
		return error_msg(err, code, "Waiting for the SandboxSnapshot \"%.100s\": %s",
				 wish.name, cause.message);
	if (!wish.resumes)
		return error_msg(err, code, "The SandboxSnapshot \"%.100s\" cannot be restored: %s",
				 wish.name, cause.message);
	return error_msg(err, code,
			 "The save \"%.63s\" cannot be resumed: %.200s. To give it up, delete that "
			 "SandboxSnapshot. To keep only its disks, annotate the Sandbox "
			 "with " ANNOTATION_RESUME_DISKS "=%.63s",
			 wish.name, cause.message, wish.name);
}

static int check_snapshot(const json_t *snapshot, struct restore_wish wish, struct error *err)
{
	bool disks_only = restore_is_disks_only(wish);

	if (wish.mode && !disks_only && !text_equal(wish.mode, MODE_MEMORY))
		return error_msg(err, EINVAL,
				 "the mode must be " MODE_MEMORY " or " MODE_DISKS
				 ", not \"%.32s\"",
				 wish.mode);
	if (!snapshot)
		return error_msg(err, ENOENT, "it does not exist in this namespace");
	if (kube_is_deleting(snapshot))
		return error_msg(err, ENOENT, "it is being deleted");
	if (snapshot_stage(snapshot) < SNAPSHOT_STORED)
		return error_msg(err, EAGAIN, "it is not Ready yet");
	if (!kube_condition_is_true(snapshot, "Ready"))
		return error_msg(err, EINVAL, "it is not Ready. %s",
				 snapshot_message(snapshot, "Ready"));
	if (!wish.resumes && (snapshot_is_reserved(snapshot) ||
			      (!disks_only && !kube_condition_is_true(snapshot, "Forkable"))))
		return error_msg(err, EINVAL, "it is not Forkable. %s",
				 snapshot_message(snapshot, "Forkable"));
	return 0;
}

int restore_find(const struct controller *controller, const char *namespace,
		 struct restore_wish wish, const json_t **ret_snapshot, struct error *err)
{
	const json_t *snapshot =
		kube_cache_get(controller->caches[CACHE_SNAPSHOTS], namespace, wish.name);
	int r = check_snapshot(snapshot, wish, err);

	if (r < 0)
		return explain(wish, r, err);
	*ret_snapshot = snapshot;
	return 0;
}

/* Anyone who makes a pod can write the annotation, but only one pod has the Sandbox's name. */
static int check_heir(const struct controller *controller, const json_t *pod, const json_t *save,
		      struct error *err)
{
	const json_t *sandbox = lineage_owner(controller, CACHE_SANDBOXES, pod);
	const char *heir = json_text(save, "status", "resumedBy");

	if (controller->settings->external_api ||
	    !text_equal(kube_name(pod), json_text(save, "spec", "sandboxName")) ||
	    !text_equal(kube_controller(pod).uid, json_text(save, "spec", "save", "sandboxUID")))
		return error_msg(err, EPERM, "it is not a save of this pod's Sandbox");
	if (text_equal(heir, kube_uid(pod)))
		return 0;
	if (heir && !restore_is_disks_only(restore_wish_of(pod)))
		return error_msg(err, EINVAL, "the pod with the UID %s has run since", heir);
	if (!sandbox || text_equal(json_text(sandbox, "spec", "operatingMode"), "Suspended"))
		return error_msg(err, EAGAIN, "its Sandbox is not to run");
	return 0;
}

static int check_vm(const json_t *taken, const json_t *own, bool disks_only, struct error *err)
{
	if (json_int(taken, "diskMiB") > json_int(own, "diskMiB"))
		return error_msg(err, EINVAL,
				 "its disk has %lld MiB, and this pod may have only %lld",
				 json_int(taken, "diskMiB"), json_int(own, "diskMiB"));
	if (disks_only)
		return 0;
	if (json_int(taken, "cpus") != json_int(own, "cpus") ||
	    json_int(taken, "memoryMiB") != json_int(own, "memoryMiB"))
		return error_msg(err, EINVAL,
				 "its VM has %lld CPUs and %lld MiB, and this pod's resources come "
				 "to %lld and %lld",
				 json_int(taken, "cpus"), json_int(taken, "memoryMiB"),
				 json_int(own, "cpus"), json_int(own, "memoryMiB"));
	if (json_flag(taken, "shares") != json_flag(own, "shares"))
		return error_msg(err, EINVAL,
				 "its pod had %s shared volumes, and this one has %s; a claim is "
				 "shared unless a profile lists it in diskImages",
				 json_flag(taken, "shares") ? "some" : "no",
				 json_flag(own, "shares") ? "some" : "none");
	return 0;
}

static bool can_run(const json_t *node, const json_t *status)
{
	return text_equal(kube_label(node, LABEL_CPU), json_text(status, "cpu")) &&
	       text_equal(kube_label(node, KEY_ACCELERATOR), json_text(status, "accelerator"));
}

static int check_cpu(const struct controller *controller, const char *name, const json_t *status,
		     struct error *err)
{
	json_t *nodes = kube_cache_in(controller->caches[CACHE_NODES], "");
	const json_t *node = name ? json_at(nodes, name) : NULL, *each;
	const char *cpu = json_text(status, "cpu") ?: "unknown";
	const char *accelerator = json_text(status, "accelerator") ?: "unknown";

	if (!name) {
		json_object_foreach(nodes, name, each)
			if (can_run(each, status))
				return 0;
		return error_msg(err, EINVAL, "it needs the CPU %s (%s), which no node has", cpu,
				 accelerator);
	}
	if (!kube_label(node, LABEL_CPU))
		return error_msg(err, EAGAIN, "the node %s has not reported its CPU", name);
	if (can_run(node, status))
		return 0;
	return error_msg(err, EINVAL, "it needs the CPU %s (%s), and the node %s has %s (%s)", cpu,
			 accelerator, name, kube_label(node, LABEL_CPU),
			 kube_label(node, KEY_ACCELERATOR) ?: "unknown");
}

static int check_reach(const char *node, const json_t *snapshot, struct error *err)
{
	const char *holder = json_text(snapshot, "status", "node");
	const char *reason = json_text(kube_condition(snapshot, "Durable"), "reason");

	if (!node || text_equal(node, holder) || kube_condition_is_true(snapshot, "Durable"))
		return 0;
	return error_msg(err, text_equal(reason, "Uploading") ? EAGAIN : EINVAL,
			 "it is only on the node %s, and this pod is on %s", holder ?: "", node);
}

static int check_pod(const struct controller *controller, const json_t *pod, const json_t *vm,
		     const json_t *snapshot, struct error *err)
{
	struct restore_wish wish = restore_wish_of(pod);
	const json_t *status = json_at(snapshot, "status");
	bool disks_only = restore_is_disks_only(wish);
	auto_json json_t *own = pod_fingerprint(pod);
	int r;

	if (!own)
		return error_oom(err);
	if ((wish.resumes && (r = check_heir(controller, pod, snapshot, err)) < 0) ||
	    (r = fingerprint_compare(json_at(status, "fingerprint"), own, disks_only, err)) < 0 ||
	    (vm && (r = check_vm(json_at(status, "vm"), vm, disks_only, err)) < 0) ||
	    (!disks_only && (r = check_cpu(controller, pod_node(pod), status, err)) < 0))
		return r;
	return check_reach(pod_node(pod), snapshot, err);
}

static int check_with(const struct controller *controller, const json_t *pod, const json_t *vm,
		      const json_t **ret_snapshot, struct error *err)
{
	struct restore_wish wish = restore_wish_of(pod);
	const json_t *snapshot = NULL;
	int r = restore_find(controller, kube_namespace(pod), wish, &snapshot, err);

	if (r < 0)
		return r;
	r = check_pod(controller, pod, vm, snapshot, err);
	if (r < 0)
		return explain(wish, r, err);
	*ret_snapshot = snapshot;
	return 0;
}

/* Profiles have a say in the VM, so it is judged only once a node has a plan for the pod. */
int restore_check(const struct controller *controller, const json_t *pod,
		  const json_t **ret_snapshot, struct error *err)
{
	return check_with(controller, pod,
			  json_at(fleet_plan(controller->fleet, kube_uid(pod)), "vm"), ret_snapshot,
			  err);
}

int restore_check_node(const struct controller *controller, const json_t *pod, struct error *err)
{
	const char *cause = fleet_restore_refusal(controller->fleet, kube_uid(pod));

	return cause ? explain(restore_wish_of(pod), error_msg(err, EINVAL, "%s", cause), err) : 0;
}

static json_t *text_of(const char *text)
{
	return json_string(text) ?: json_escaped(span_from(text));
}

static json_t *restore_of(const json_t *pod, const json_t *snapshot)
{
	struct restore_wish wish = restore_wish_of(pod);
	bool disks_only = restore_is_disks_only(wish), once = wish.resumes && !disks_only;
	bool confirmed =
		once && text_equal(json_text(snapshot, "status", "resumedBy"), kube_uid(pod));
	auto_json json_t *print = pod_fingerprint(pod);

	return json_pack("{ss ss sO so so* so* so*}", "name", wish.name, "id",
			 snapshot_id(snapshot), "digest", json_at(snapshot, "status", "digest"),
			 "containers", print ? fingerprint_names(print) : NULL, "disksOnly",
			 disks_only ? json_true() : NULL, "once", once ? json_true() : NULL,
			 "confirmed", confirmed ? json_true() : NULL);
}

/* The plan shares its sections with the cached pod, so this makes a new one. */
static int follow_disk(json_t *plan, const json_t *snapshot)
{
	json_t *size = json_at(snapshot, "status", "vm", "diskMiB");
	auto_json json_t *vm = json_copy(json_at(plan, "vm"));

	if (!size)
		return 0;
	return json_object_set(vm, "diskMiB", size) ?: json_object_set(plan, "vm", vm);
}

int restore_plan_wish(const json_t *pod, json_t *plan)
{
	return restore_wish_of(pod).name ? json_object_set_new(plan, "restore", json_object()) : 0;
}

int restore_plan(const struct controller *controller, const json_t *pod, json_t *plan)
{
	struct restore_wish wish = restore_wish_of(pod);
	const json_t *snapshot = NULL;
	struct error err;
	json_t *restore;
	int r;

	if (!wish.name)
		return 0;
	r = check_with(controller, pod, json_at(plan, "vm"), &snapshot, &err);
	if (r == -ENOMEM || (r == 0 && follow_disk(plan, snapshot) < 0))
		return -ENOMEM;
	if (r == 0)
		restore = restore_of(pod, snapshot);
	else
		restore = json_pack("{so so}", "name", json_escaped(span_from(wish.name)),
				    r == -EAGAIN ? "pending" : "refusal", text_of(err.message));
	return json_object_set_new(plan, "restore", restore) < 0 ? -ENOMEM : 0;
}
