/*
 * Refused <- (request) -> Closing -> Retiring -> Done
 *
 * No pod may slip in between the check and the nodes' restoring. So Closing deletes the
 * RuntimeClass, without which the API server admits no sandbox and kubelet starts none, and then
 * lists the pods afresh. If there is one the answer is Refused after all, and the class comes back.
 */
#include "controller/uninstall/uninstall.h"

#include "controller/queues.h"
#include "controller/runtime_class.h"
#include "controller/uninstall/survey.h"
#include "lib/clock.h"
#include "lib/kube/kinds.h"
#include "lib/log.h"
#include "lib/names.h"
#include "lib/text.h"
#include "lib/uninstall.h"

#define POLL_MS 250
#define ASK_AGAIN_MS 5000
/* For pods that were admitted just before the class went, and are not stored yet. */
#define SETTLE_MS 2000

struct uninstall {
	struct controller *controller;
	json_t *request; /* the Namespace's, or NULL */
	enum uninstall_stage stage;
	json_t *account; /* ours, once a request has made it worth reading */
	struct kube_request *reading;
	int64_t settled_ms, next_read_ms, next_ask_ms;
};

struct verdict {
	const char *phase, *message;
	json_t *lines;
};

static const json_t *our_namespace(const struct controller *controller)
{
	return kube_cache_get(controller->caches[CACHE_NAMESPACES], "", SYSTEM_NAMESPACE);
}

static const char *stored_phase(const struct controller *controller)
{
	return kube_annotation(our_namespace(controller), ANNOTATION_UNINSTALL_PHASE);
}

static bool is_ours(const struct uninstall *uninstall)
{
	return uninstall->account && text_equal(json_text(uninstall->request, "installation"),
						kube_uid(uninstall->account));
}

enum uninstall_stage uninstall_stage(const struct controller *controller)
{
	return controller->uninstall ? controller->uninstall->stage : UNINSTALL_NONE;
}

bool uninstall_is_through_with(const struct controller *controller, const char *node)
{
	return json_at(fleet_retirement(controller->fleet, node), "notes") ||
	       json_has_text(json_at(controller->uninstall->request, "skipNodes"), node);
}

/* ---- The stage, which the other reconcilers follow ---- */

static enum uninstall_stage stage_of(const struct uninstall *uninstall)
{
	const char *phase = stored_phase(uninstall->controller);

	if (!uninstall->request || !phase || text_equal(phase, PHASE_REFUSED))
		return UNINSTALL_NONE;
	if (!is_ours(uninstall))
		return uninstall->account ? UNINSTALL_NONE : UNINSTALL_UNSURE;
	return text_equal(phase, PHASE_RETIRING) || text_equal(phase, PHASE_DONE)
		       ? UNINSTALL_RETIRING
		       : UNINSTALL_CLOSING;
}

static void review(struct uninstall *uninstall)
{
	struct controller *controller = uninstall->controller;
	enum uninstall_stage stage = stage_of(uninstall);

	kube_queue_add(controller->queues[QUEUE_UNINSTALL], "", SYSTEM_NAMESPACE);
	if (stage == uninstall->stage)
		return;
	uninstall->stage = stage;
	uninstall->settled_ms = 0;
	kube_queue_add(controller->queues[QUEUE_RUNTIME_CLASS], "", RUNTIME_CLASS);
	queues_add_all(controller, CACHE_NODES, QUEUE_NODES);
	queues_add_all(controller, CACHE_SNAPSHOTS, QUEUE_SNAPSHOTS);
	/* Those that were refused a pod meanwhile need not wait out their backoff. */
	if (stage == UNINSTALL_NONE)
		queues_add_all(controller, CACHE_SANDBOXES, QUEUE_SANDBOXES);
}

int uninstall_trim(json_t *kept, const json_t *whole)
{
	static const char *const keys[] = { ANNOTATION_UNINSTALL, ANNOTATION_UNINSTALL_PHASE,
					    ANNOTATION_UNINSTALL_REPORT };

	if (!text_equal(kube_name(whole), SYSTEM_NAMESPACE))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (kube_keep(kept, whole, "metadata", "annotations", keys[i]) < 0)
			return -ENOMEM;
	return 0;
}

void uninstall_on_namespace(struct controller *controller, const json_t *namespace)
{
	struct uninstall *uninstall = controller->uninstall;

	if (!text_equal(kube_name(namespace), SYSTEM_NAMESPACE))
		return;
	json_decref(uninstall->request);
	uninstall->request = uninstall_read(namespace, ANNOTATION_UNINSTALL);
	review(uninstall);
}

static void on_account(void *ctx, json_t *body, const struct error *failure)
{
	struct uninstall *uninstall = ctx;

	uninstall->reading = NULL;
	uninstall->next_read_ms = clock_monotonic_ms() + ASK_AGAIN_MS;
	if (failure)
		log_error("uninstall: %s", failure->message);
	uninstall->account = json_incref(body);
	review(uninstall);
}

static void read_account(struct uninstall *uninstall)
{
	char path[KUBE_PATH_SIZE];

	if (uninstall->reading || clock_monotonic_ms() < uninstall->next_read_ms)
		return;
	kube_path(path, &kube_service_accounts, SYSTEM_NAMESPACE, UNINSTALL_ACCOUNT, NULL);
	uninstall->reading = kube_send(uninstall->controller->client, KUBE_GET, path, NULL,
				       on_account, uninstall);
}

/* ---- The phases. Each leaves the verdict's phase NULL while there is nothing to say. ---- */

static void decide(struct verdict *verdict, const char *phase, const char *message)
{
	verdict->phase = phase;
	verdict->message = message;
}

static bool is_refused(const struct controller *controller, struct verdict *verdict)
{
	bool has_pods = survey_pods(controller, verdict->lines);

	if (survey_absent_nodes(controller, verdict->lines) == 0 && !has_pods)
		return false;
	/* Nodes may still be on their way to a new leader. */
	if (!fleet_is_regrouping(controller->fleet) || survey_absent_nodes(controller, NULL) == 0)
		decide(verdict, PHASE_REFUSED,
		       has_pods ? "refused, since sandbox pods exist; Sunaba works as before"
				: "refused, since a node is down; Sunaba works as before");
	return true;
}

static bool is_closed(struct uninstall *uninstall)
{
	struct kube_cache *const *caches = uninstall->controller->caches;
	int64_t now_ms = clock_monotonic_ms();

	if (runtime_class_is_ours(kube_cache_get(caches[CACHE_RUNTIME_CLASS], "", RUNTIME_CLASS)))
		return false;
	uninstall->settled_ms = uninstall->settled_ms ?: now_ms + SETTLE_MS;
	return now_ms >= uninstall->settled_ms &&
	       kube_cache_freshen(caches[CACHE_PODS], uninstall->settled_ms);
}

/* Not for long, since a tenant can always delete one more. */
static bool awaits_deletions(const struct uninstall *uninstall)
{
	return clock_monotonic_ms() < uninstall->settled_ms + DELETION_PATIENCE_MS &&
	       survey_deletions(uninstall->controller, clock_wall_ms());
}

static void close_door(struct uninstall *uninstall, struct verdict *verdict)
{
	const struct controller *controller = uninstall->controller;

	if (is_refused(controller, verdict))
		return;
	if (uninstall->stage == UNINSTALL_NONE || !is_closed(uninstall))
		decide(verdict, PHASE_CLOSING,
		       "removing the RuntimeClass, so that no sandbox starts");
	else if (awaits_deletions(uninstall))
		decide(verdict, PHASE_CLOSING, "waiting for snapshots that are being deleted");
	else
		decide(verdict, PHASE_RETIRING, "restoring the nodes");
}

/* A node's pod that starts afresh installs again, so each new link is asked, also after Done. */
static void ask_nodes(struct uninstall *uninstall)
{
	struct controller *controller = uninstall->controller;
	json_t *nodes = kube_cache_in(controller->caches[CACHE_NODES], ""), *node;
	bool again = clock_monotonic_ms() >= uninstall->next_ask_ms;
	const char *name;

	json_object_foreach(nodes, name, node) {
		const json_t *answer = fleet_retirement(controller->fleet, name);

		if (uninstall_is_through_with(controller, name))
			kube_queue_add(controller->queues[QUEUE_NODES], "", name);
		else if (!answer || (again && json_at(answer, "error")))
			fleet_retire(controller->fleet, name, true);
	}
	if (again)
		uninstall->next_ask_ms = clock_monotonic_ms() + ASK_AGAIN_MS;
}

static void retire(struct uninstall *uninstall, struct verdict *verdict)
{
	const struct controller *controller = uninstall->controller;
	size_t left;

	/* Only a RuntimeClass that is not ours, or a very slow admission, lets one in so late. */
	if (survey_pods(controller, verdict->lines)) {
		decide(verdict, PHASE_REFUSED,
		       "refused, since a sandbox pod has appeared; the nodes take up their work "
		       "again");
		return;
	}
	ask_nodes(uninstall);
	left = survey_absent_nodes(controller, verdict->lines);
	left += survey_linked_nodes(controller, verdict->lines);
	left += survey_leftovers(controller, verdict->lines);
	if (kube_cache_get(controller->caches[CACHE_RUNTIME_CLASS], "", RUNTIME_CLASS))
		json_array_append_new(
			verdict->lines,
			json_string("the RuntimeClass " RUNTIME_CLASS
				    " is not the controller's, so delete it yourself"));
	if (left == 0)
		decide(verdict, PHASE_DONE,
		       "the nodes are restored, and Sunaba's workloads can be deleted");
	else
		decide(verdict, PHASE_RETIRING, "restoring the nodes");
}

static int report(struct uninstall *uninstall, struct kube_work *work,
		  const struct verdict *verdict)
{
	struct controller *controller = uninstall->controller;
	const json_t *namespace = our_namespace(controller);
	auto_json json_t *body = json_pack("{si sO ss sO}", "version", UNINSTALL_VERSION, "id",
					   json_at(uninstall->request, "id"), "message",
					   verdict->message, "details", verdict->lines);
	auto_free char *text = json_dumps(body, JSON_COMPACT);

	if (!text)
		return -ENOMEM;
	if (text_equal(verdict->phase, stored_phase(controller)) &&
	    text_equal(text, kube_annotation(namespace, ANNOTATION_UNINSTALL_REPORT)))
		return 0;
	log_info("uninstall: %s", verdict->message);
	return kube_work_patch(
		work, controller->caches[CACHE_NAMESPACES], namespace, KUBE_MERGE, NULL,
		json_pack("{s{s{ss ss}}}", "metadata", "annotations", ANNOTATION_UNINSTALL_PHASE,
			  verdict->phase, ANNOTATION_UNINSTALL_REPORT, text));
}

static bool has_ended_as(const struct uninstall *uninstall, const char *phase)
{
	auto_json json_t *said =
		uninstall_read(our_namespace(uninstall->controller), ANNOTATION_UNINSTALL_REPORT);

	return text_equal(stored_phase(uninstall->controller), phase) &&
	       text_equal(json_text(said, "id"), json_text(uninstall->request, "id"));
}

int uninstall_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct uninstall *uninstall = controller->uninstall;
	const json_t *namespace = our_namespace(controller);
	auto_json json_t *lines = json_array();
	struct verdict verdict = { .lines = lines };

	if (work->failure || !json_at(namespace, "metadata", "annotations"))
		return 0;
	if (!uninstall->request || (uninstall->account && !is_ours(uninstall)))
		return kube_work_patch(work, controller->caches[CACHE_NAMESPACES], namespace,
				       KUBE_MERGE, NULL, uninstall_withdrawal());
	/* Or an uninstall would begin unasked, when the last sandbox happens to end. */
	if (has_ended_as(uninstall, PHASE_REFUSED))
		return 0;
	/* Links come and go without a change in any cache. */
	kube_queue_add_after(controller->queues[QUEUE_UNINSTALL], "", SYSTEM_NAMESPACE, POLL_MS);
	if (!uninstall->account) {
		read_account(uninstall);
		return 0;
	}
	/* Done is never taken back, since the workloads' deletion is admitted by it. */
	if (has_ended_as(uninstall, PHASE_DONE)) {
		ask_nodes(uninstall);
		return 0;
	}
	(uninstall->stage == UNINSTALL_RETIRING ? retire : close_door)(uninstall, &verdict);
	return verdict.phase ? report(uninstall, work, &verdict) : 0;
}

int uninstall_new(struct controller *controller, struct uninstall **ret, struct error *err)
{
	struct uninstall *uninstall = malloc(sizeof(*uninstall));

	if (!uninstall)
		return error_oom(err);
	*uninstall = (struct uninstall){ .controller = controller };
	*ret = uninstall;
	return 0;
}

void uninstall_free(struct uninstall *uninstall)
{
	if (!uninstall)
		return;
	kube_cancel(uninstall->reading);
	json_decref(uninstall->request);
	json_decref(uninstall->account);
	free(uninstall);
}
