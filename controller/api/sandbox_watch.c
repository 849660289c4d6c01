/* What the caches keep of a Sandbox and its Service, and which changes wake it or make an Event. */
#include "controller/api/sandbox.h"

#include "controller/api/lineage.h"
#include "controller/api/sandbox_hash.h"
#include "controller/api/sandbox_metadata.h"
#include "controller/api/sandbox_status.h"
#include "controller/pod.h"
#include "lib/kube/decode.h"
#include "lib/names.h"
#include "lib/text.h"

#define LAST_APPLIED "kubectl.kubernetes.io/last-applied-configuration"
/* Long enough for a claim to turn Ready. */
#define HANDOVER_MS 50

static bool same_generation(const json_t *old, const json_t *new)
{
	return json_equal(json_at(old, "metadata", "generation"),
			  json_at(new, "metadata", "generation"));
}

static int keep_pod_spec(json_t *kept, const json_t *whole, const json_t *old)
{
	const json_t *spec = json_at(whole, "spec", "podTemplate", "spec");
	bool same = same_generation(old, whole);
	auto_json json_t *fresh = NULL;
	auto_free char *text = NULL;
	char hash[SPEC_HASH_SIZE];

	if (!same) {
		text = json_is_object(spec) ? json_dumps(spec, JSON_COMPACT) : strdup("{}");
		same = text_equal(text, json_text(old, "spec", "podSpec"));
	}
	if (!same) {
		if (sandbox_spec_hash(spec, hash) < 0)
			return -ENOMEM;
		fresh = json_pack("{s{so ss}}", "spec", "podSpec", json_string_nocheck(text),
				  "podSpecHash", hash);
		if (!fresh)
			return -ENOMEM;
	}
	return kube_keep(kept, fresh ?: old, "spec", "podSpec")
		       ?: kube_keep(kept, fresh ?: old, "spec", "podSpecHash");
}

json_t *sandbox_pod_spec(const json_t *object)
{
	return kube_decode(span_from(json_text(object, "spec", "podSpec") ?: "{}"));
}

static int keep_annotations(json_t *kept, const json_t *whole)
{
	json_t *annotations = json_at(whole, "metadata", "annotations"), *value;
	const char *key;

	json_object_foreach(annotations, key, value)
		if (!text_equal(key, LAST_APPLIED) &&
		    kube_keep(kept, whole, "metadata", "annotations", key) < 0)
			return -ENOMEM;
	return 0;
}

int sandbox_trim(json_t *kept, const json_t *whole, const json_t *old)
{
	static const char *const metadata[] = { "generation", "creationTimestamp", "labels" };
	static const char *const spec[] = { "volumeClaimTemplates", "service", "shutdownTime",
					    "shutdownPolicy", "operatingMode" };

	for (size_t i = 0; i < ARRAY_SIZE(metadata); i++)
		if (kube_keep(kept, whole, "metadata", metadata[i]) < 0)
			return -ENOMEM;
	for (size_t i = 0; i < ARRAY_SIZE(spec); i++)
		if (kube_keep(kept, whole, "spec", spec[i]) < 0)
			return -ENOMEM;
	if (kube_keep_controller(kept, whole) < 0 || keep_pod_spec(kept, whole, old) < 0 ||
	    keep_annotations(kept, whole) < 0 ||
	    kube_keep(kept, whole, "spec", "podTemplate", "metadata") < 0)
		return -ENOMEM;
	return kube_keep(kept, whole, "status");
}

int sandbox_trim_service(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	if (!sandbox_has_ties(whole))
		return 0;
	if (sandbox_keep_ties(kept, whole) < 0 || kube_keep(kept, whole, "spec", "clusterIP") < 0 ||
	    kube_keep(kept, whole, "spec", "selector") < 0)
		return -ENOMEM;
	return kube_keep(kept, whole, "spec", "ports");
}

static const char *reason_of(const json_t *sandbox, const char *condition)
{
	return json_text(kube_condition(sandbox, condition), "reason");
}

static bool turned(const json_t *old, const json_t *new, const char *condition, const char *reason)
{
	return reason_of(new, condition) &&
	       (!reason || text_equal(reason_of(new, condition), reason)) &&
	       kube_condition_changed(old, new, condition);
}

static bool lets_pod_go(const json_t *sandbox)
{
	const char *reason = reason_of(sandbox, "Suspended");

	return text_equal(reason, "PodTerminating") || text_equal(reason, "PodTerminated");
}

/* An Event follows a change of the stored status, so neither a pass nor a new leader repeats it. */
static void announce(struct controller *controller, const json_t *old, const json_t *new)
{
	static const struct {
		const char *condition, *reason; /* NULL for any */
	} warnings[] = {
		{ "Ready", REASON_ERROR },	     { "Ready", REASON_INVALID },
		{ "Ready", REASON_MULTIPLE_PODS },   { CONDITION_EXPIRING, NULL },
		{ CONDITION_OUTDATED, NULL },	     { CONDITION_FAILED, REASON_REPLACING },
		{ "Ready", REASON_RESTORE_REFUSED },
	};

	for (size_t i = 0; i < ARRAY_SIZE(warnings); i++)
		if (turned(old, new, warnings[i].condition, warnings[i].reason))
			controller_warn_of(controller, CACHE_SANDBOXES, new, warnings[i].condition);
	if (kube_condition(old, "PodScheduled") && !lets_pod_go(old) && lets_pod_go(new) &&
	    !sandbox_is_saved(controller, new))
		controller_inform(controller, CACHE_SANDBOXES, new, "Suspending",
				  "Only PersistentVolumeClaims are kept: the pod is deleted, with "
				  "its memory and all other files");
}

/* Whether a claim has just taken it, and needs nothing written to the pod before it is Ready. */
static bool was_handed_over(const json_t *old, const json_t *new)
{
	return sandbox_is_in_pool(old) && !sandbox_is_in_pool(new) &&
	       kube_condition_is_true(new, "Ready") && !sandbox_labels_differ(old, new);
}

static void on_sandbox(struct controller *controller, const json_t *old, const json_t *new)
{
	struct kube_queue *queue = controller->queues[QUEUE_SANDBOXES];

	if (old)
		announce(controller, old, new);
	/* Our own report of a failure must not cut its backoff short. */
	if (same_generation(old, new) && sandbox_is_blocked(new) && turned(old, new, "Ready", NULL))
		return;
	if (was_handed_over(old, new))
		kube_queue_add_after(queue, kube_namespace(new), kube_name(new), HANDOVER_MS);
	else
		kube_queue_add(queue, kube_namespace(new), kube_name(new));
}

static void wake(struct controller *controller, const json_t *child, const char *name)
{
	if (name &&
	    kube_cache_get(controller->caches[CACHE_SANDBOXES], kube_namespace(child), name))
		kube_queue_add(controller->queues[QUEUE_SANDBOXES], kube_namespace(child), name);
}

/* Wakes its owners, and any Sandbox that needs its name. */
static void on_child(struct controller *controller, enum cache_id cache, const json_t *old,
		     const json_t *new)
{
	const json_t *child = new ?: old;
	const char *name = kube_name(child);

	if (cache == CACHE_VOLUME_CLAIMS) {
		while ((name = strchr(name, '-')))
			wake(controller, child, ++name);
		return;
	}
	wake(controller, child, name);
	for (size_t i = 0; i < 2; i++) {
		const char *owner = owning_sandbox(i ? new : old);

		if (!text_equal(owner, name))
			wake(controller, child, owner);
	}
}

static void announce_cold_fork(struct controller *controller, const json_t *pod)
{
	const json_t *sandbox = lineage_owner(controller, CACHE_SANDBOXES, pod);

	if (restore_wish_of_sandbox(sandbox).name && !restore_wish_of(pod).name)
		controller_inform(controller, CACHE_SANDBOXES, sandbox, "StartingCold",
				  "The new pod does not restore the snapshot again, since its "
				  "PersistentVolumeClaims have moved on from it");
}

void sandbox_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		     const json_t *new)
{
	if (cache == CACHE_PODS && !old)
		announce_cold_fork(controller, new);
	if (cache == CACHE_SANDBOXES && new)
		on_sandbox(controller, old, new);
	else if (cache == CACHE_PODS || cache == CACHE_SERVICES || cache == CACHE_VOLUME_CLAIMS)
		on_child(controller, cache, old, new);
}
