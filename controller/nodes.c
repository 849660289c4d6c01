#include "controller/nodes.h"

#include "controller/addresses.h"
#include "controller/pod.h"
#include "controller/snapshot/status.h"
#include "controller/uninstall/uninstall.h"
#include "controller/versions.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define EMULATED "emulated"

int nodes_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	if (kube_keep(kept, whole, "metadata", "labels", LABEL_READY) < 0 ||
	    kube_keep(kept, whole, "metadata", "labels", KEY_ACCELERATOR) < 0 ||
	    kube_keep(kept, whole, "metadata", "labels", LABEL_CPU) < 0 ||
	    json_object_set_new(kept, "status",
				json_pack("{s[O*]}", "conditions",
					  kube_condition(whole, CONDITION_NODE_READY))) < 0 ||
	    kube_keep(kept, whole, "metadata", "creationTimestamp") < 0 ||
	    kube_keep(kept, whole, "status", "addresses") < 0 ||
	    kube_keep(kept, whole, "spec", "podCIDRs") < 0)
		return -ENOMEM;
	return 0;
}

/* Neither is ever empty, since a patch leaves an empty field as it was. */
static json_t *reported_condition(const json_t *node, const json_t *report)
{
	bool ready = json_flag(report, "ready");
	const char *given_reason = json_text(report, "reason");
	const char *given_message = json_text(report, "message");
	char reason[128], message[1024];
	struct kube_condition condition = { CONDITION_NODE_READY, ready ? "True" : "False", reason,
					    message, 0 };

	if (text_empty(given_reason))
		given_reason = ready ? "Ready" : "NotReady";
	if (text_empty(given_message))
		given_message =
			ready ? "The node can run sandboxes" : "The node cannot run sandboxes";
	text_escape(reason, sizeof(reason), span_from(given_reason));
	text_escape(message, sizeof(message), span_from(given_message));
	return kube_condition_new(node, &condition, clock_wall_ms());
}

bool nodes_is_marked(const json_t *node)
{
	return json_object_size(json_at(node, "metadata", "labels")) ||
	       kube_condition(node, CONDITION_NODE_READY);
}

/* The marks are the record that a node has yet to be restored, so they go only after that. */
static int unmark(const struct controller *controller, struct kube_work *work, const json_t *node)
{
	if (!nodes_is_marked(node) || !uninstall_is_through_with(controller, work->name))
		return 0;
	return kube_work_patch(
		work, controller->caches[CACHE_NODES], node, KUBE_STRATEGIC_MERGE, "/status",
		json_pack("{s{s{sn sn sn}} s{s[{ss ss}]}}", "metadata", "labels", LABEL_READY,
			  KEY_ACCELERATOR, LABEL_CPU, "status", "conditions", "type",
			  CONDITION_NODE_READY, "$patch", "delete"));
}

/* Wholly or in part, and perhaps at another replica's word. */
static bool is_retired(const json_t *report)
{
	const char *reason = json_text(report, "reason");

	return text_equal(reason, "Retiring") || text_equal(reason, "Retired") ||
	       text_equal(reason, "RetireFailed");
}

int nodes_reconcile(void *ctx, struct kube_work *work)
{
	const struct controller *controller = ctx;
	struct kube_cache *nodes = controller->caches[CACHE_NODES];
	const json_t *node = kube_cache_get(nodes, "", work->name);
	const json_t *report = fleet_report(controller->fleet, work->name);
	const char *accelerator = json_text(report, "accelerator");
	const char *cpu = json_text(report, "cpu");
	enum uninstall_stage stage = uninstall_stage(controller);
	auto_json json_t *labels = NULL, *patch = NULL, *changes = NULL;

	if (!node || work->failure || stage == UNINSTALL_UNSURE)
		return 0;
	if (stage == UNINSTALL_RETIRING)
		return unmark(controller, work, node);
	if (fleet_retirement(controller->fleet, work->name) || is_retired(report))
		fleet_retire(controller->fleet, work->name, false);
	if (!report)
		return 0;
	if (!text_equal(accelerator, "kvm") && !text_equal(accelerator, EMULATED))
		accelerator = NULL;
	labels = json_pack("{ss* ss* ss*}", LABEL_READY, json_flag(report, "ready") ? "true" : NULL,
			   KEY_ACCELERATOR, accelerator, LABEL_CPU,
			   snapshot_is_cpu(cpu) ? cpu : NULL);
	changes = kube_diff(json_at(node, "metadata", "labels"), labels);
	patch = json_pack("{s{sO} s{s[o]}}", "metadata", "labels", changes, "status", "conditions",
			  reported_condition(node, report));
	if (!labels || !patch)
		return -ENOMEM;
	if (json_object_size(changes) == 0 &&
	    !kube_condition_changed(node, patch, CONDITION_NODE_READY))
		return 0;
	/* The status subresource takes labels too, so we need no right to change a Node's spec. */
	return kube_work_patch(work, nodes, node, KUBE_STRATEGIC_MERGE, "/status",
			       take_ptr(&patch));
}

static bool is_emulating(const json_t *node)
{
	return text_equal(kube_label(node, KEY_ACCELERATOR), EMULATED);
}

static bool all_emulate(const struct controller *controller)
{
	json_t *nodes = kube_cache_in(controller->caches[CACHE_NODES], ""), *node;
	bool any = false;
	const char *name;

	json_object_foreach(nodes, name, node) {
		if (kube_label(node, KEY_ACCELERATOR) && !is_emulating(node))
			return false;
		any |= is_emulating(node);
	}
	return any;
}

int nodes_mark_new_pod(const struct controller *controller, json_t *pod)
{
	if (!pod_has_our_class(pod) || !all_emulate(controller))
		return 0;
	return json_object_set_new(json_at(pod, "metadata", "annotations"), KEY_ACCELERATOR,
				   json_string(EMULATED));
}

static bool has_mark(const json_t *pod)
{
	return text_equal(kube_annotation(pod, KEY_ACCELERATOR), EMULATED);
}

/* A pod that has started keeps its mark, since its VM stays as it is when its node changes. */
static bool is_mismarked(const struct controller *controller, const json_t *pod)
{
	const json_t *node = kube_cache_get(controller->caches[CACHE_NODES], "", pod_node(pod));

	if (!pod_needs_plan(pod) || !kube_label(node, KEY_ACCELERATOR))
		return false;
	return is_emulating(node) ? !has_mark(pod) : has_mark(pod) && !pod_has_started(pod);
}

int nodes_reconcile_pod(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct kube_cache *pods = controller->caches[CACHE_PODS];
	const json_t *pod = kube_cache_get(pods, work->namespace, work->name);

	if (work->failure || !is_mismarked(controller, pod))
		return versions_reconcile_pod(controller, work);
	return kube_work_patch(work, pods, pod, KUBE_MERGE, NULL,
			       json_pack("{s{s{ss?}}}", "metadata", "annotations", KEY_ACCELERATOR,
					 has_mark(pod) ? NULL : EMULATED));
}

void nodes_on_pod(struct controller *controller, const json_t *pod)
{
	if (is_mismarked(controller, pod))
		kube_queue_add(controller->queues[QUEUE_PODS], kube_namespace(pod), kube_name(pod));
}

void nodes_on_report(void *ctx, const char *node)
{
	struct controller *controller = ctx;

	kube_queue_add(controller->queues[QUEUE_NODES], "", node);
	addresses_update_soon(controller->addresses);
}

void nodes_on_notice(void *ctx, const char *namespace, const char *name, const json_t *body)
{
	const struct controller *controller = ctx;
	const json_t *pod = kube_cache_get(controller->caches[CACHE_PODS], namespace, name);
	const char *given = json_text(body, "reason");
	char reason[64];

	text_escape(reason, sizeof(reason), span_from(text_empty(given) ? "Notice" : given));
	if (pod)
		(json_flag(body, "warning") ? controller_warn : controller_inform)(
			controller, CACHE_PODS, pod, reason, json_text(body, "message") ?: "");
}

static void review_pods(struct controller *controller, const char *node)
{
	json_t *all = kube_cache_all(controller->caches[CACHE_PODS]), *pods, *pod;
	const char *namespace, *name;

	json_object_foreach(all, namespace, pods)
		json_object_foreach(pods, name, pod)
			if (text_equal(pod_node(pod), node))
				nodes_on_pod(controller, pod);
}

void nodes_on_change(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;

	if (!new) {
		fleet_forget_report(controller->fleet, kube_name(old));
		addresses_update_soon(controller->addresses);
		return;
	}
	nodes_on_report(controller, kube_name(new));
	if (is_emulating(new) && !is_emulating(old))
		review_pods(controller, kube_name(new));
	if (old && kube_condition_changed(old, new, CONDITION_NODE_READY) &&
	    kube_condition(new, CONDITION_NODE_READY) &&
	    !kube_condition_is_true(new, CONDITION_NODE_READY))
		controller_warn_of(controller, CACHE_NODES, new, CONDITION_NODE_READY);
}
