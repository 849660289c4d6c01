#include "controller/api/sandbox_status.h"

#include "controller/api/sandbox_hash.h"
#include "controller/api/sandbox_metadata.h"
#include "controller/pod.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define MESSAGE_SIZE 640
#define POD_READY "Pod is Ready"
#define NOT_READY "DependenciesNotReady"
#define STARTING_MS 3000

static struct kube_condition verdict(const char *status, const char *reason, const char *message)
{
	return (struct kube_condition){ .status = status, .reason = reason, .message = message };
}

static const struct kube_condition absent;

static struct kube_condition finished(const struct sandbox_view *view)
{
	const json_t *last = kube_condition(view->sandbox, "Finished");

	/* Expiry deletes the pod, and how it ended is still worth knowing. */
	if (view->life.expired && last)
		return verdict("True", json_text(last, "reason") ?: "",
			       json_text(last, "message") ?: "");
	/* kubelet gives a terminal phase also to a pod that was merely deleted. */
	if (!pod_has_finished(view->pod) || kube_is_deleting(view->pod) || view->life.retrying ||
	    view->life.replacing || view->saves.own)
		return absent;
	if (text_equal(json_text(view->pod, "status", "phase"), "Succeeded"))
		return verdict("True", "PodSucceeded", "Pod completed successfully");
	return verdict("True", "PodFailed", "Pod failed");
}

/* NULL where the phase says it all. */
static const char *pod_state(const struct sandbox_view *view)
{
	const json_t *pod = view->pod;

	if (!pod)
		return "Pod does not exist";
	if (kube_is_deleting(pod) || view->life.replacing || view->saves.ends_pod)
		return "Pod is terminating";
	if (!text_equal(json_text(pod, "status", "phase"), "Running"))
		return NULL;
	if (!kube_condition_is_true(pod, "Ready"))
		return MESSAGE_POD_UNREADY;
	if (json_array_size(pod_reachable_at(pod)) == 0)
		return "Pod is Ready but has no podIPs yet";
	return POD_READY;
}

static struct kube_condition ready(const struct sandbox_view *view, char message[MESSAGE_SIZE])
{
	const json_t *asked = json_at(view->sandbox, "spec", "service");
	bool needs_service = asked ? json_is_true(asked) : view->service != NULL;
	const char *state = pod_state(view), *service = "";
	struct kube_condition end = finished(view);

	if (view->life.expired)
		return verdict("False", "SandboxExpired", "Sandbox has expired");
	if (view->n_pods > 1) {
		text_print(message, MESSAGE_SIZE,
			   "%zu pods name this Sandbox as their controller; delete all but one",
			   view->n_pods);
		return verdict("False", REASON_MULTIPLE_PODS, message);
	}
	if (view->error) {
		text_print(message, MESSAGE_SIZE, "Error seen: %s", view->error);
		return verdict("False", view->bad_service ? REASON_INVALID : REASON_ERROR, message);
	}
	if (view->life.suspended)
		return verdict("False", "SandboxSuspended",
			       view->pod || view->pod_taken ? "Sandbox is suspending"
							    : "Sandbox is suspended");
	if (view->saves.progress.reason)
		return verdict("False", NOT_READY, view->saves.progress.message);
	if (view->origin.obstacle.code)
		return verdict("False", view->origin.waits ? NOT_READY : REASON_RESTORE_REFUSED,
			       view->origin.obstacle.message);
	/* Clients stop waiting at PodFailed. */
	if (view->life.retrying)
		return verdict("False", NOT_READY, "Pod failed, and will be replaced");
	if (end.status)
		return verdict("False", end.reason, end.message);

	if (needs_service)
		service = view->service ? "; Service Exists" : "; Service does not exist";
	if (state)
		text_print(message, MESSAGE_SIZE, "%s%s", state, service);
	else
		text_print(message, MESSAGE_SIZE, "Pod exists with phase: %s%s",
			   json_text(view->pod, "status", "phase") ?: "", service);
	if (text_equal(state, POD_READY) && (view->service || !needs_service))
		return verdict("True", "DependenciesReady", message);
	return verdict("False", NOT_READY, message);
}

static struct kube_condition suspended(const struct sandbox_view *view)
{
	if (!view->life.suspended)
		return verdict("False", "NotSuspended", "Sandbox is not suspended");
	if (view->n_pods > 1)
		return verdict("Unknown", "PodStateUnknown", "Sandbox has several pods");
	if (view->saves.progress.reason)
		return verdict("False", view->saves.progress.reason, view->saves.progress.message);
	if (view->pod)
		return verdict("False", "PodTerminating",
			       "Pod is terminating. Sandbox is suspending");
	if (view->pod_taken)
		return verdict("False", "PodNotOwned",
			       "Refused to delete pod because it is not owned by this sandbox");
	return verdict("True", "PodTerminated", "Pod has been terminated. Sandbox is suspended");
}

static struct kube_condition scheduled(const struct sandbox_view *view)
{
	const json_t *own = kube_condition(view->pod, "PodScheduled");
	const char *status = json_text(own, "status"), *reason = json_text(own, "reason");

	if (!view->n_pods || view->life.expired)
		return absent;
	if (!text_equal(status, "True") && !text_equal(status, "False"))
		status = "Unknown";
	if (text_empty(reason))
		reason = text_equal(status, "True") ? "PodScheduled" : "PodSchedulingUnknown";
	return verdict(status, reason, json_text(own, "message") ?: "");
}

static struct kube_condition noticed(const struct life_notice *notice)
{
	return notice->reason ? verdict("True", notice->reason, notice->message) : absent;
}

static json_t *conditions(const struct sandbox_view *view, int64_t now_ms)
{
	static const char *const types[] = { "Suspended",	 "Ready",
					     "PodScheduled",	 "Finished",
					     CONDITION_EXPIRING, CONDITION_OUTDATED,
					     CONDITION_FAILED,	 CONDITION_FORKED };
	char message[MESSAGE_SIZE];
	struct kube_condition ours[] = { suspended(view),
					 ready(view, message),
					 scheduled(view),
					 finished(view),
					 noticed(&view->life.expiring),
					 noticed(&view->life.outdated),
					 noticed(&view->life.failed),
					 noticed(&view->origin.forked) };
	auto_json json_t *list = json_array();
	json_t *other;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(ours); i++) {
		ours[i].type = types[i];
		ours[i].generation = json_int(view->sandbox, "metadata", "generation");
		if (ours[i].status &&
		    json_array_append_new(list,
					  kube_condition_new(view->sandbox, &ours[i], now_ms)) < 0)
			return NULL;
	}
	json_array_foreach(json_at(view->sandbox, "status", "conditions"), i, other) {
		bool foreign = true;

		for (size_t j = 0; j < ARRAY_SIZE(types); j++)
			foreign = foreign && !text_equal(json_text(other, "type"), types[j]);
		if (foreign && json_array_append(list, other) < 0)
			return NULL;
	}
	return take_ptr(&list);
}

/* The selector outlasts the pod, until the Sandbox expires. */
static int add_pod(json_t *status, const struct sandbox_view *view)
{
	json_t *addresses = pod_reachable_at(view->pod);
	char hash[NAME_HASH_SIZE];

	if (!view->pod && !view->pod_taken && !json_at(view->sandbox, "status", "selector"))
		return 0;
	sandbox_name_hash(kube_name(view->sandbox), hash);
	return json_object_update_new(
		status, json_pack("{ss+ sO* ss*}", "selector", LABEL_NAME_HASH "=", hash, "podIPs",
				  json_array_size(addresses) ? addresses : NULL, "nodeName",
				  pod_node(view->pod)));
}

static int add_service(json_t *status, const json_t *service, const char *cluster_domain)
{
	return json_object_update_new(
		status, json_pack("{ss so}", "service", kube_name(service), "serviceFQDN",
				  json_sprintf("%s.%s.svc.%s", kube_name(service),
					       kube_namespace(service), cluster_domain)));
}

json_t *sandbox_status(const struct sandbox_view *view, const char *cluster_domain, int64_t now_ms)
{
	auto_json json_t *status = json_pack("{so}", "conditions", conditions(view, now_ms));

	if (!view->life.expired &&
	    (add_pod(status, view) < 0 ||
	     (view->service && add_service(status, view->service, cluster_domain) < 0)))
		return NULL;
	return take_ptr(&status);
}

bool sandbox_is_blocked(const json_t *sandbox)
{
	const char *reason = json_text(kube_condition(sandbox, "Ready"), "reason");

	return text_equal(reason, REASON_ERROR) || text_equal(reason, REASON_INVALID) ||
	       text_equal(reason, REASON_RESTORE_REFUSED);
}

/* Whether the status says that the pod is on its way, and nothing else. */
static bool is_starting(const json_t *status, json_int_t generation)
{
	const json_t *list = json_at(status, "conditions");
	const json_t *readiness = kube_find(list, "type", "Ready");
	const json_t *scheduling = kube_find(list, "type", "PodScheduled");

	return json_array_size(list) == 3 && scheduling &&
	       !text_equal(json_text(scheduling, "status"), "False") &&
	       text_equal(json_text(readiness, "reason"), NOT_READY) &&
	       json_int(readiness, "observedGeneration") == generation;
}

int64_t sandbox_status_patience_ms(const struct sandbox_view *view, const json_t *status,
				   int64_t now_ms)
{
	json_int_t generation = json_int(view->sandbox, "metadata", "generation");
	const char *born = json_text(view->pod, "metadata", "creationTimestamp");
	const json_t *current = json_at(view->sandbox, "status");
	int64_t born_ms;

	/* Tools take an object with no conditions for healthy, but none waits on a pool's member.
	 */
	if (!is_starting(status, generation) ||
	    !(current ? is_starting(current, generation) : sandbox_is_in_pool(view->sandbox)))
		return 0;
	/* The API server's clock may be ahead of ours. */
	if (!born || kube_time_parse(born, &born_ms) < 0 || llabs(now_ms - born_ms) >= STARTING_MS)
		return 0;
	return born_ms + STARTING_MS - now_ms;
}
