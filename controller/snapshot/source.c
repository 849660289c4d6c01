#include "controller/snapshot/source.h"

#include "controller/api/lineage.h"
#include "controller/api/sandbox_save.h"
#include "controller/pod.h"
#include "controller/snapshot/fingerprint.h"
#include "controller/snapshot/ledger.h"
#include "controller/snapshot/record.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

#define REASON_QUEUED "Queued"
#define MIB ((json_int_t)1 << 20)
#define MAX_VOLUME_BYTES (MIB << 26)
/* For the VM's state, and the disk's own tables. */
#define OVERHEAD_MIB 64

static json_int_t largest_size(const json_t *plan)
{
	json_int_t bytes = MIB * (json_int(plan, "vm", "memoryMiB") +
				  json_int(plan, "vm", "diskMiB") + OVERHEAD_MIB);
	const json_t *volume;
	const char *name;

	json_object_foreach(json_at(plan, "volumes"), name, volume)
		if (text_equal(json_text(volume, "kind"), "image"))
			bytes += MIN(json_int(volume, "sizeBytes"), MAX_VOLUME_BYTES);
	return bytes;
}

/*
 * A capture reserves the most that it can come to, or all that is left if no other is under way.
 * Returns 0 if it has to wait or fail.
 */
static json_int_t reserve(const struct controller *controller, const json_t *pod,
			  struct snapshot_news *news)
{
	const json_t *plan =
		fleet_plan(controller->fleet, kube_uid(pod)) ?: json_at(pod, "spec", "shape");
	struct ledger_usage usage = ledger_usage(controller->ledger, kube_namespace(pod));
	json_int_t bound = controller->settings->max_snapshot_mib * MIB;
	json_int_t left = bound - usage.stored - usage.reserved;
	json_int_t most = largest_size(plan);

	if (usage.reserved && left < most)
		return snapshot_wait(news, REASON_QUEUED,
				     "Other captures have reserved what is left of the "
				     "namespace's room for snapshots");
	if (left <= 0)
		return snapshot_fail(news, "QuotaExceeded",
				     "The namespace's snapshots take %lld MiB, and the "
				     "controller's --max-snapshot-mib allows %lld",
				     usage.stored / MIB, bound / MIB);
	return MIN(most, left);
}

static int bind_to(const struct controller *controller, const json_t *pod,
		   struct snapshot_news *news)
{
	json_int_t bytes;

	if (ledger_is_capturing(controller->ledger, kube_uid(pod)))
		return snapshot_wait(news, REASON_QUEUED,
				     "Another snapshot of the pod is being taken");
	if (strlen(json_text(pod, "spec", "fingerprint")) > FINGERPRINT_MAX_BYTES)
		return snapshot_fail(news, REASON_SNAPSHOT_FAILED,
				     "The pod has too many containers");
	if (!fleet_takes_orders(controller->fleet, pod_node(pod), kube_namespace(pod)))
		return snapshot_fail(
			news, REASON_SNAPSHOT_FAILED,
			"The node %s has as many snapshots of this namespace as it takes",
			pod_node(pod));
	bytes = reserve(controller, pod, news);
	if (bytes == 0)
		return 0;
	news->binding = json_pack("{ss ss ss sI so}", "node", pod_node(pod), "podName",
				  kube_name(pod), "podUID", kube_uid(pod), "reservedBytes", bytes,
				  "fingerprint", pod_fingerprint(pod));
	return news->binding ? 0 : -ENOMEM;
}

/* Another controller may have given the Sandbox a pod with a name of its own. */
static const json_t *pod_of(const struct controller *controller, const json_t *sandbox)
{
	json_t *others = kube_cache_owned_by(controller->caches[CACHE_PODS],
					     kube_namespace(sandbox), kube_uid(sandbox));
	const json_t *pod = lineage_pod(controller, sandbox);

	if (pod || json_object_size(others) != 1)
		return pod;
	return json_object_iter_value(json_object_iter(others));
}

int source_choose_pod(const struct controller *controller, const json_t *snapshot,
		      struct snapshot_news *news)
{
	const char *name = json_text(snapshot, "spec", "sandboxName") ?: "";
	const json_t *sandbox =
		kube_cache_get(controller->caches[CACHE_SANDBOXES], kube_namespace(snapshot), name);
	const json_t *pod = sandbox ? pod_of(controller, sandbox) : NULL;
	const json_t *save = json_at(snapshot, "spec", "save");

	if (save &&
	    (pod_has_finished(pod) || !text_equal(json_text(save, "podUID"), kube_uid(pod)) ||
	     !text_equal(json_text(save, "sandboxUID"), kube_uid(sandbox))))
		return snapshot_fail(news, REASON_SNAPSHOT_FAILED,
				     "The pod ended before it could be saved");
	/* Anyone can write spec.save, and a save stops the VM for good. */
	if (save && !sandbox_wants_save(controller, sandbox, pod))
		return snapshot_wait(news, "NotRequested", "The Sandbox has no reason to be saved");
	if (!sandbox)
		return snapshot_wait(news, "SandboxNotFound", "There is no Sandbox named %s", name);
	if (pod && !pod_has_our_class(pod))
		return snapshot_fail(news, REASON_SNAPSHOT_FAILED,
				     "The pod's runtime class is not " RUNTIME_CLASS);
	if (!pod_is_running(pod) || !pod_node(pod) || (kube_is_deleting(pod) && !save))
		return snapshot_wait(news, "SandboxNotRunning",
				     "The Sandbox %s has no pod whose containers have all started",
				     name);
	return bind_to(controller, pod, news);
}

int source_choose_importer(const struct controller *controller, const json_t *snapshot,
			   struct snapshot_news *news)
{
	const json_t *rival = ledger_rival(controller->ledger, snapshot);
	const char *node = fleet_node_with_bucket(controller->fleet);

	if (rival) {
		/* Another tenant's names are not this one's business. */
		bool near = text_equal(json_string_value(json_array_get(rival, 0)),
				       kube_namespace(snapshot));

		return snapshot_fail(news, "DuplicateID", "The SandboxSnapshot %s has this id",
				     near ? json_string_value(json_array_get(rival, 1))
					  : "of another namespace");
	}
	if (!node)
		return snapshot_wait(news, REASON_NO_BUCKET, "No connected node has a bucket");
	news->binding = json_pack("{ss}", "node", node);
	return news->binding ? 0 : -ENOMEM;
}
