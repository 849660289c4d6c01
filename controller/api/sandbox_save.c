/*
 * A save that has been ordered is never withdrawn: the node may already have told the shim that it
 * is stored. A Sandbox that is wanted again meanwhile gets a new pod, which resumes the save.
 */
#include "controller/api/sandbox_save.h"

#include "controller/api/claim_status.h"
#include "controller/api/lineage.h"
#include "controller/api/sandbox_metadata.h"
#include "controller/pod.h"
#include "controller/snapshot/record.h"
#include "controller/snapshot/restore.h"
#include "controller/snapshot/snapshot.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

#define FIRST_BACKOFF_MS 5000
#define LAST_BACKOFF_MS 300000
#define MAX_DOUBLINGS 6
/* How long a save may keep a pod beyond its maximum lifetime */
#define OVERTIME_MS 300000
/* After that, for the pod's deletion, before its node ends it. */
#define HEAD_START_MS 10000
/* Of the Sandbox's name in a save's, which is no longer than a label's value. */
#define NAME_PREFIX_LEN 40

int sandbox_life_with_claim(const struct controller *controller, const json_t *sandbox,
			    const json_t *pod, int64_t now_ms, struct sandbox_life *life,
			    struct error *err)
{
	struct life_terms terms = profile_life_terms(controller, sandbox);
	int r = sandbox_life(sandbox, pod, &terms, controller->settings, now_ms, life, err);

	if (terms.saves_before_expiry &&
	    claim_has_expired(lineage_owner(controller, CACHE_CLAIMS, sandbox)))
		*life = (struct sandbox_life){ .suspended = life->suspended, .expired = true };
	return r;
}

/* ---- What there is, and what is wanted ---- */

static json_int_t attempt_of(const json_t *save)
{
	return json_int(save, "spec", "save", "attempt");
}

static bool is_of_pod(const json_t *save, const json_t *pod)
{
	return pod && text_equal(json_text(save, "spec", "save", "podUID"), kube_uid(pod));
}

static const char *heir_of(const json_t *save)
{
	return json_text(save, "status", "resumedBy");
}

static bool is_meant_for(const json_t *save, const json_t *pod)
{
	struct restore_wish wish = restore_wish_of(pod);

	return save && wish.resumes && text_equal(wish.name, kube_name(save));
}

static bool is_under_way_or_done(const json_t *save)
{
	return snapshot_stage(save) == SNAPSHOT_ORDERED || snapshot_stage(save) == SNAPSHOT_STORED;
}

static void note_own(struct sandbox_saves *saves, const json_t *save)
{
	bool newer = !saves->own || attempt_of(save) > attempt_of(saves->own);
	const json_t *older = newer ? saves->own : save;

	if (newer)
		saves->own = save;
	if (older && !is_under_way_or_done(older))
		saves->obsolete = older;
}

static void note_earlier(struct sandbox_saves *saves, const json_t *save)
{
	bool newer = !saves->earlier || heir_of(saves->earlier);
	const json_t *older = newer ? saves->earlier : save;

	if (newer)
		saves->earlier = save;
	if (heir_of(older) && !heir_of(saves->earlier) &&
	    snapshot_stage(saves->earlier) == SNAPSHOT_STORED)
		saves->obsolete = older;
}

static void note_save(struct sandbox_saves *saves, const json_t *save, const json_t *pod)
{
	if (is_of_pod(save, pod))
		saves->attempts = MAX(saves->attempts, attempt_of(save));
	if (kube_is_deleting(save))
		return;
	if (is_of_pod(save, pod))
		note_own(saves, save);
	/* Until the pod runs, its node may need the snapshot and the confirmation again. */
	else if (snapshot_stage(save) == SNAPSHOT_FAILED ||
		 (is_meant_for(save, pod) && text_equal(heir_of(save), kube_uid(pod)) &&
		  pod_runs_or_has_succeeded(pod)))
		saves->obsolete = save;
	else
		note_earlier(saves, save);
}

static int find_saves(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		      struct sandbox_saves *saves)
{
	auto_json json_t *all = NULL;
	const json_t *each;
	const char *name;

	*saves = (struct sandbox_saves){ 0 };
	if (!kube_cache_in(controller->caches[CACHE_SNAPSHOTS], kube_namespace(sandbox)))
		return 0;
	all = snapshots_of(controller, kube_namespace(sandbox), kube_name(sandbox));
	json_object_foreach(all, name, each)
		if (text_equal(json_text(each, "spec", "save", "sandboxUID"), kube_uid(sandbox)))
			note_save(saves, each, pod);
	return all ? 0 : -ENOMEM;
}

static bool is_overdue(const struct life_terms *terms, int64_t now_ms)
{
	return terms->expires_ms && now_ms >= terms->expires_ms + OVERTIME_MS;
}

/* A pool's member holds nobody's work. */
static const char *reason_to_save(const struct life_terms *terms, const json_t *sandbox,
				  const json_t *pod, const struct sandbox_life *life)
{
	if (!pod_has_our_class(pod) || pod_has_finished(pod) || kube_is_deleting(sandbox) ||
	    sandbox_is_in_pool(sandbox))
		return NULL;
	if (life->expired && !terms->saves_before_expiry)
		return NULL;
	if (kube_is_deleting(pod))
		return pod_is_evicted(pod) && terms->saves_on_eviction ? SAVE_EVICTION : NULL;
	if (life->expired)
		return SAVE_EXPIRY;
	return life->suspended && terms->saves_on_suspend ? SAVE_SUSPEND : NULL;
}

/* A pod that resumes has its predecessor's work from the moment that it is confirmed. */
static bool has_work(const struct sandbox_saves *saves, const json_t *pod)
{
	if (is_meant_for(saves->earlier, pod))
		return text_equal(heir_of(saves->earlier), kube_uid(pod));
	return pod_is_running(pod);
}

static void describe(struct sandbox_saves *saves, const json_t *pod)
{
	const json_t *save = pod ? saves->own : saves->earlier;
	const char *cause = snapshot_message(save, "Ready");
	bool unfinished = save && snapshot_stage(save) < SNAPSHOT_STORED;
	char *out = saves->progress.message;
	size_t size = sizeof(saves->progress.message);

	if (!unfinished && (!saves->wanted || saves->ends_pod))
		return;
	saves->progress.reason = save && !unfinished ? REASON_SAVE_FAILED : REASON_SAVING;
	if (!save)
		text_print(out, size, "The pod will be saved%s",
			   pod_is_running(pod) ? "" : " once its containers have all started");
	else if (!unfinished)
		text_print(out, size,
			   "The save %s failed, so the pod runs on until the next try. %s",
			   kube_name(save), cause);
	else if (pod)
		text_print(out, size, "The pod is being saved as the SandboxSnapshot %s%s%s",
			   kube_name(save), *cause ? ". " : "", cause);
	else
		text_print(out, size,
			   "The save of the last pod is not complete. To give it up, delete the "
			   "SandboxSnapshot %s%s%s",
			   kube_name(save), *cause ? ". " : "", cause);
}

int sandbox_saves(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		  const struct sandbox_life *life, int64_t now_ms, struct sandbox_saves *saves)
{
	struct life_terms terms = profile_life_terms(controller, sandbox);
	bool overdue = is_overdue(&terms, now_ms);
	int r = find_saves(controller, sandbox, pod, saves);

	if (r < 0)
		return r;
	if (!overdue && has_work(saves, pod))
		saves->wanted = reason_to_save(&terms, sandbox, pod, life);
	if (saves->own && !saves->wanted && !is_under_way_or_done(saves->own))
		saves->obsolete = take_ptr(&saves->own);
	saves->outlives = life->expired && terms.saves_before_expiry;
	saves->ends_pod = snapshot_stage(saves->own) == SNAPSHOT_STORED;
	saves->holds_pod = !saves->ends_pod && (saves->wanted || saves->own) &&
			   (!life->expired || (saves->outlives && !overdue));
	describe(saves, pod);
	return 0;
}

/* ---- Writes ---- */

static json_t *save_new(const struct controller *controller, const json_t *sandbox,
			const json_t *pod, const struct sandbox_saves *saves)
{
	char prefix[NAME_PREFIX_LEN + 1];
	json_t *owners = NULL;

	text_print(prefix, sizeof(prefix), "%s", kube_name(sandbox));
	/* No part of a name may start with a hyphen. */
	if (prefix[strlen(prefix) - 1] == '.')
		prefix[strlen(prefix) - 1] = '\0';
	if (!saves->outlives &&
	    !(owners = lineage_references(controller, CACHE_SANDBOXES, sandbox)))
		return NULL;
	return json_pack(
		"{s{ss so s{ss} so* s[s]} s{ss s{ss ss ss sI}}}", "metadata", "namespace",
		kube_namespace(sandbox), "name",
		json_sprintf("%s-save-%.8s-%lld", prefix, kube_uid(pod), saves->attempts + 1),
		"labels", LABEL_SANDBOX_UID, kube_uid(sandbox), "ownerReferences", owners,
		"finalizers", FINALIZER_SNAPSHOT, "spec", "sandboxName", kube_name(sandbox), "save",
		"reason", saves->wanted, "sandboxUID", kube_uid(sandbox), "podUID", kube_uid(pod),
		"attempt", saves->attempts + 1);
}

static int64_t next_attempt_ms(const json_t *failed)
{
	int64_t backoff_ms = (int64_t)FIRST_BACKOFF_MS
			     << MIN(MAX(attempt_of(failed) - 1, 0), MAX_DOUBLINGS);

	return snapshot_time_ms(json_at(failed, "status"), "failedAt") +
	       MIN(backoff_ms, LAST_BACKOFF_MS);
}

/*
 * This reconciler also deletes the pod, so a pod is never both confirmed and thrown away as one
 * that has nothing to save. Any other pod that starts spends the save too: its volumes move on.
 */
static bool takes_over(const struct controller *controller, const json_t *pod, const json_t *save)
{
	const json_t *snapshot;
	struct error err;

	if (!pod || snapshot_stage(save) != SNAPSHOT_STORED ||
	    text_equal(heir_of(save), kube_uid(pod)))
		return false;
	if (!is_meant_for(save, pod))
		return !heir_of(save) && pod_has_started(pod);
	if (kube_is_deleting(pod) ||
	    !(kube_condition_is_true(pod, "Ready") ||
	      fleet_has_restored(controller->fleet, kube_uid(pod), snapshot_id(save))))
		return false;
	return restore_check(controller, pod, &snapshot, &err) == 0;
}

static const json_t *save_to_release(const struct sandbox_saves *saves)
{
	const json_t *save = saves->own ?: saves->earlier;

	return saves->outlives && kube_controller(save).uid ? save : NULL;
}

int sandbox_sync_saves(struct controller *controller, struct kube_work *work, const json_t *sandbox,
		       const json_t *pod, const struct sandbox_saves *saves, int64_t now_ms)
{
	struct kube_cache *cache = controller->caches[CACHE_SNAPSHOTS];
	int64_t expires_ms, wait_ms = 0;

	if (saves->obsolete)
		return kube_work_delete(work, cache, saves->obsolete);
	if (takes_over(controller, pod, saves->earlier))
		return kube_work_patch(work, cache, saves->earlier, KUBE_MERGE, "/status",
				       json_pack("{s{ss}}", "status", "resumedBy", kube_uid(pod)));
	if (save_to_release(saves))
		return kube_work_patch(work, cache, save_to_release(saves), KUBE_MERGE, NULL,
				       json_pack("{s{sn}}", "metadata", "ownerReferences"));
	if (saves->holds_pod && (expires_ms = profile_life_terms(controller, sandbox).expires_ms))
		kube_queue_add_after(controller->queues[QUEUE_SANDBOXES], work->namespace,
				     work->name, MAX(expires_ms + OVERTIME_MS - now_ms, 0));
	if (!saves->wanted || !pod_is_running(pod) ||
	    (saves->own && snapshot_stage(saves->own) != SNAPSHOT_FAILED))
		return 0;
	if (saves->own)
		wait_ms = next_attempt_ms(saves->own) - now_ms;
	if (wait_ms <= 0)
		return kube_work_create(work, cache, save_new(controller, sandbox, pod, saves));
	kube_queue_add_after(controller->queues[QUEUE_SANDBOXES], work->namespace, work->name,
			     wait_ms);
	return 0;
}

/* ---- For others ---- */

static int survey(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		  struct sandbox_saves *saves)
{
	int64_t now_ms = clock_wall_ms();
	struct sandbox_life life;

	sandbox_life_with_claim(controller, sandbox, pod, now_ms, &life, NULL);
	return sandbox_saves(controller, sandbox, pod, &life, now_ms, saves);
}

bool sandbox_saves_are_pending(const struct sandbox_saves *saves)
{
	return saves->holds_pod || save_to_release(saves);
}

bool sandbox_awaits_save(const struct controller *controller, const json_t *sandbox)
{
	struct sandbox_saves saves;

	return survey(controller, sandbox, lineage_pod(controller, sandbox), &saves) < 0 ||
	       (saves.outlives && sandbox_saves_are_pending(&saves));
}

bool sandbox_wants_save(const struct controller *controller, const json_t *sandbox,
			const json_t *pod)
{
	struct sandbox_saves saves;

	return !controller->settings->external_api &&
	       survey(controller, sandbox, pod, &saves) == 0 && saves.wanted;
}

bool sandbox_is_saved(const struct controller *controller, const json_t *sandbox)
{
	struct sandbox_saves saves;

	return find_saves(controller, sandbox, NULL, &saves) == 0 &&
	       snapshot_stage(saves.earlier) == SNAPSHOT_STORED && !heir_of(saves.earlier);
}

/* The plan may share these sections with its last version. */
static int put_off_deadline(json_t *plan)
{
	auto_json json_t *limits = json_copy(json_at(plan, "limits"));
	auto_json json_t *lifetime = json_copy(json_at(limits, "lifetime"));
	json_int_t deadline = json_int(lifetime, "expires") + OVERTIME_MS + HEAD_START_MS;

	if (json_object_set_new(lifetime, "deadline", json_integer(deadline)) < 0 ||
	    json_object_set(limits, "lifetime", lifetime) < 0 ||
	    json_object_set(plan, "limits", limits) < 0)
		return -ENOMEM;
	return 0;
}

/* The Sandbox whose reconciler would save the pod, or NULL. */
static const json_t *saver_of(const struct controller *controller, const json_t *pod)
{
	const json_t *sandbox = lineage_owner(controller, CACHE_SANDBOXES, pod);

	return !controller->settings->external_api && lineage_pod(controller, sandbox) == pod
		       ? sandbox
		       : NULL;
}

int sandbox_save_plan(const struct controller *controller, const json_t *pod, json_t *plan)
{
	bool expires = json_at(plan, "limits", "lifetime");
	bool ends = kube_is_deleting(pod) && json_flag(plan, "saveOnEviction");
	const json_t *sandbox = expires || ends ? saver_of(controller, pod) : NULL;
	bool saves;

	if (expires && sandbox && profile_life_terms(controller, sandbox).saves_before_expiry &&
	    put_off_deadline(plan) < 0)
		return -ENOMEM;
	if (!ends)
		return 0;
	saves = sandbox && pod_is_running(pod) && sandbox_wants_save(controller, sandbox, pod);
	return json_object_set_new(plan, "ending", json_string(saves ? "save" : "stop")) < 0
		       ? -ENOMEM
		       : 0;
}
