#include "controller/api/pool_member.h"

#include "controller/api/sandbox_hash.h"
#include "controller/api/sandbox_objects.h"
#include "controller/api/sandbox_status.h"
#include "controller/api/template.h"
#include "controller/pod.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define SUFFIX_LEN 5

void member_name(char out[MEMBER_NAME_SIZE], const char *pool_name, uint32_t noise)
{
	/* As the API server's generated names: no vowels, so no words. */
	static const char alphabet[] = "bcdfghjklmnpqrstvwxz2456789";
	size_t most = MEMBER_NAME_SIZE - 1 - SUFFIX_LEN, len = strnlen(pool_name, most);

	memcpy(out, pool_name, len);
	if (len < most)
		out[len++] = '-';
	for (int i = 0; i < SUFFIX_LEN; i++, noise /= sizeof(alphabet) - 1)
		out[len++] = alphabet[noise % (sizeof(alphabet) - 1)];
	out[len] = '\0';
}

/* Nobody loses anything with an unclaimed pod, so it need not keep a node from scaling down. */
static int allow_eviction(json_t *pod_metadata)
{
	auto_json json_t *annotations = json_pack("{ss}", ANNOTATION_SAFE_TO_EVICT, "true");
	json_t *given = json_at(pod_metadata, "annotations");

	return given ? json_object_update_missing(given, annotations)
		     : json_object_set(pod_metadata, "annotations", annotations);
}

json_t *member_sandbox(const json_t *pool, const json_t *template, const char *name, json_t *owners)
{
	auto_json json_t *sandbox = template_sandbox(template), *shared = NULL, *own = NULL;
	json_t *metadata = json_at(sandbox, "metadata");
	json_t *pod_metadata = json_at(sandbox, "spec", "podTemplate", "metadata");
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(pool), hash);
	shared = json_pack("{ss sO sO}", LABEL_POOL, hash, LABEL_TEMPLATE_HASH,
			   json_at(template, "hash"), LABEL_POD_TEMPLATE_HASH,
			   json_at(template, "podHash"));
	own = json_pack("{ss ss}", LABEL_LAUNCH_TYPE, "warm", LABEL_CREATED_BY, "controller");
	if (json_object_set_new(metadata, "ownerReferences", owners) < 0 ||
	    json_object_set_new(metadata, "name", json_string(name)) < 0 ||
	    json_object_update(json_at(metadata, "labels"), own) < 0 ||
	    json_object_update(json_at(metadata, "labels"), shared) < 0 ||
	    json_object_update(json_at(pod_metadata, "labels"), shared) < 0 ||
	    allow_eviction(pod_metadata) < 0)
		return NULL;
	return take_ptr(&sandbox);
}

static bool is_spoilt(const struct member_view *view)
{
	/*
	 * A claim, a suspension and a shutdown time each write the spec, which nobody can undo in
	 * the generation.
	 */
	if (json_int(view->sandbox, "metadata", "generation") > 1 ||
	    kube_label(view->sandbox, LABEL_CLAIM_UID) ||
	    kube_condition_is_true(view->sandbox, "Finished"))
		return true;
	/* Upstream's controller runs a pod that names no class outside any VM. */
	return view->pod && (pod_has_finished(view->pod) ||
			     !sandbox_allows_class(view->settings, json_text(view->pod, "spec",
									     "runtimeClassName")));
}

static bool is_outdated(const struct member_view *view)
{
	return view->template && template_outdates(view->template, view->sandbox);
}

static bool must_be_recreated(const struct member_view *view)
{
	return text_equal(json_text(view->pool, "spec", "updateStrategy", "type"), "Recreate") &&
	       is_outdated(view);
}

bool member_is_fit(const struct member_view *view)
{
	return !kube_is_deleting(view->sandbox) && !is_spoilt(view) && !must_be_recreated(view);
}

static int64_t later(int64_t ms, const char *time)
{
	int64_t other_ms;

	return time && kube_time_parse(time, &other_ms) == 0 && other_ms > ms ? other_ms : ms;
}

static struct verdict lasting(enum standing standing)
{
	return (struct verdict){ standing, NEVER, false };
}

static struct verdict judge_unready(const struct member_view *view, int64_t since_ms,
				    int64_t grace_ms, int64_t now_ms)
{
	const json_t *ready = kube_condition(view->sandbox, "Ready");
	const json_t *scheduled = kube_condition(view->sandbox, "PodScheduled")
					  ?: kube_condition(view->pod, "PodScheduled");
	const char *waiting_for = json_text(scheduled, "reason");

	if (sandbox_is_blocked(view->sandbox))
		return lasting(is_outdated(view) ? STANDING_UNWANTED : STANDING_BLOCKED);
	/* A pod that has queued for an hour still needs its time to start. */
	since_ms = later(since_ms, json_text(ready, "lastTransitionTime"));
	since_ms = later(since_ms, json_text(scheduled, "lastTransitionTime"));
	if (now_ms < since_ms + grace_ms)
		return (struct verdict){ STANDING_STARTING, since_ms + grace_ms, false };
	/* Its replacement would only join the end of the same queue. */
	if (text_equal(waiting_for, "Unschedulable") || text_equal(waiting_for, "SchedulingGated"))
		return lasting(is_outdated(view) ? STANDING_UNWANTED : STANDING_HELD);
	return (struct verdict){ STANDING_UNWANTED, NEVER, true };
}

struct verdict member_judge(const struct member_view *view, int64_t now_ms)
{
	int64_t grace_ms = (int64_t)view->settings->pool_grace_seconds * 1000;
	int64_t created_ms;

	if (kube_is_deleting(view->sandbox))
		return lasting(STANDING_LEAVING);
	if (must_be_recreated(view))
		return lasting(STANDING_UNWANTED);
	if (!is_spoilt(view) && kube_condition_is_true(view->sandbox, "Ready"))
		return lasting(STANDING_READY);
	created_ms = later(0, json_text(view->sandbox, "metadata", "creationTimestamp"));
	if (!is_spoilt(view))
		return judge_unready(view, created_ms, grace_ms, now_ms);
	/* A young one stays, or a command that exits at once would have pods made without pause. */
	if (now_ms < created_ms + grace_ms && !is_outdated(view))
		return (struct verdict){ STANDING_SPOILT, created_ms + grace_ms, false };
	return (struct verdict){ STANDING_UNWANTED, NEVER,
				 now_ms >= created_ms + grace_ms &&
					 kube_condition_is_true(view->sandbox, "Finished") };
}
