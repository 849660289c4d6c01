#include "controller/api/sandbox_origin.h"

#include "controller/api/sandbox.h"
#include "controller/pod.h"
#include "controller/snapshot/placement.h"
#include "lib/names.h"
#include "lib/text.h"

static void describe_fork(struct life_notice *notice, const char *name)
{
	notice->reason = "Restored";
	text_print(notice->message, sizeof(notice->message),
		   "It started from the SandboxSnapshot %s", name);
}

/* Short of memory it says yes, which rewinds nothing. */
static bool has_lasting_volumes(const json_t *sandbox)
{
	auto_json json_t *spec = sandbox_pod_spec(sandbox);
	const json_t *volume;
	size_t i;

	json_array_foreach(json_at(spec, "volumes"), i, volume)
		if (json_at(volume, "persistentVolumeClaim"))
			return true;
	return !spec || json_array_size(json_at(sandbox, "spec", "volumeClaimTemplates"));
}

/* The snapshot's memory and its copies of the volumes belong to before what the fork has done. */
static bool has_outgrown(const json_t *sandbox, const char *name)
{
	struct life_notice same;

	describe_fork(&same, name);
	return text_equal(json_text(kube_condition(sandbox, CONDITION_FORKED), "message"),
			  same.message) &&
	       has_lasting_volumes(sandbox);
}

static struct restore_wish wish_for_next(const json_t *sandbox, const json_t *save)
{
	struct restore_wish fork = restore_wish_of_sandbox(sandbox);
	/* It names the save, so that it costs no later one its memory. */
	bool disks_only =
		text_equal(kube_annotation(sandbox, ANNOTATION_RESUME_DISKS), kube_name(save));

	if (save)
		return (struct restore_wish){ kube_name(save), disks_only ? MODE_DISKS : NULL,
					      true };
	return fork.name && !has_outgrown(sandbox, fork.name) ? fork : (struct restore_wish){ 0 };
}

static void note_fork(const json_t *sandbox, const json_t *pod, bool restored,
		      struct life_notice *notice)
{
	const json_t *last = kube_condition(sandbox, CONDITION_FORKED);
	struct restore_wish wish = restore_wish_of(pod);

	if (wish.name && !wish.resumes && (restored || kube_condition_is_true(pod, "Ready"))) {
		describe_fork(notice, wish.name);
	} else if (last) {
		notice->reason = json_text(last, "reason");
		text_print(notice->message, sizeof(notice->message), "%s",
			   json_text(last, "message") ?: "");
	}
}

/* A pod without the annotation is left alone, or a webhook that drops it would cause a loop. */
static bool was_made_for_other(const json_t *pod, const char *annotation, const char *present)
{
	const char *then = kube_annotation(pod, annotation);

	return then && !text_equal(then, present);
}

/* A pod's spec cannot be corrected, and one that has not started has nothing to lose. */
static int judge_pod(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		     struct sandbox_origin *origin)
{
	const char *spec_hash = json_text(sandbox, "spec", "podSpecHash");
	char key[PLACEMENT_KEY_SIZE];
	const json_t *same;
	int r;

	origin->outdated = !restore_wishes_agree(restore_wish_of(pod), origin->wish);
	if (origin->outdated || !origin->snapshot)
		return 0;
	r = restore_check(controller, pod, &same, &origin->obstacle)
		    ?: restore_check_node(controller, pod, &origin->obstacle);
	placement_key(origin->snapshot, key);
	if (r < 0 || !pod_node(pod))
		origin->outdated = was_made_for_other(pod, ANNOTATION_PLACED_FOR, key) ||
				   was_made_for_other(pod, ANNOTATION_SPEC_HASH, spec_hash);
	return r;
}

int sandbox_origin(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		   const json_t *save, struct sandbox_origin *origin)
{
	bool restored = pod && fleet_has_restored(controller->fleet, kube_uid(pod), NULL);
	bool confirmed = pod && text_equal(json_text(save, "status", "resumedBy"), kube_uid(pod));
	int r = 0;

	*origin = (struct sandbox_origin){ 0 };
	note_fork(sandbox, pod, restored, &origin->forked);
	if (restored || confirmed || pod_has_started(pod) || kube_is_deleting(pod))
		return 0;
	origin->wish = wish_for_next(sandbox, save);
	if (origin->wish.name)
		r = restore_find(controller, kube_namespace(sandbox), origin->wish,
				 &origin->snapshot, &origin->obstacle);
	if (pod)
		r = judge_pod(controller, sandbox, pod, origin) ?: r;
	origin->waits = r == -EAGAIN;
	return r == -ENOMEM ? r : 0;
}

int sandbox_origin_apply(const struct sandbox_origin *origin, json_t *pod, struct error *err)
{
	const struct restore_wish *wish = &origin->wish;
	char key[PLACEMENT_KEY_SIZE];

	if (!wish->name)
		return 0;
	if (!pod_has_our_class(pod))
		return error_msg(err, ENOTSUP,
				 "spec.podTemplate.spec.runtimeClassName must be " RUNTIME_CLASS
				 " for a snapshot to be restored");
	placement_key(origin->snapshot, key);
	if (json_object_update_new(
		    json_at(pod, "metadata", "annotations"),
		    json_pack("{ss ss* ss}",
			      wish->resumes ? ANNOTATION_RESUME_FROM : ANNOTATION_RESTORE_FROM,
			      wish->name, ANNOTATION_RESTORE_MODE, wish->mode,
			      ANNOTATION_PLACED_FOR, key)) < 0)
		return error_oom(err);
	return placement_apply(json_at(pod, "spec"), origin->snapshot, restore_is_disks_only(*wish),
			       err);
}
