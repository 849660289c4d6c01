#include "controller/queues.h"

#include "lib/names.h"

static const struct subject {
	enum queue_id queue;
	enum cache_id cache;
} subjects[] = {
	{ QUEUE_SANDBOXES, CACHE_SANDBOXES },
	{ QUEUE_TEMPLATES, CACHE_TEMPLATES },
	{ QUEUE_NETWORK_POLICIES, CACHE_TEMPLATES },
	{ QUEUE_POOLS, CACHE_POOLS },
	{ QUEUE_CLAIMS, CACHE_CLAIMS },
	{ QUEUE_PROFILES, CACHE_PROFILES },
	{ QUEUE_SNAPSHOTS, CACHE_SNAPSHOTS },
	{ QUEUE_POLICIES, CACHE_POLICIES },
	{ QUEUE_PODS, CACHE_PODS },
	{ QUEUE_QUARANTINE, CACHE_PODS },
	{ QUEUE_NODES, CACHE_NODES },
};

static bool runs(const struct controller *controller, enum queue_id queue)
{
	static const bool of_sandbox_api[N_QUEUES] = {
		[QUEUE_SANDBOXES] = true, [QUEUE_TEMPLATES] = true, [QUEUE_NETWORK_POLICIES] = true,
		[QUEUE_POOLS] = true,	  [QUEUE_MEMBERS] = true,   [QUEUE_CLAIMS] = true,
	};

	if (!controller_is_sound(controller))
		return false;
	/* Every replica loads the CAs. */
	if (queue == QUEUE_AUTHORITIES)
		return true;
	return controller->leading &&
	       !(controller->settings->external_api && of_sandbox_api[queue]);
}

void queues_review(struct controller *controller)
{
	for (size_t i = 0; i < N_QUEUES; i++)
		(runs(controller, i) ? kube_queue_start : kube_queue_stop)(controller->queues[i]);
}

void queues_add_all(struct controller *controller, enum cache_id cache, enum queue_id queue)
{
	json_t *all = kube_cache_all(controller->caches[cache]), *objects, *object;
	const char *namespace, *name;

	json_object_foreach(all, namespace, objects)
		json_object_foreach(objects, name, object)
			kube_queue_add(controller->queues[queue], namespace, name);
}

void queues_add_singletons(struct controller *controller)
{
	kube_queue_add(controller->queues[QUEUE_RUNTIME_CLASS], "", RUNTIME_CLASS);
	kube_queue_add(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE, LINK_CA);
	kube_queue_add(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE, EGRESS_CA);
}

void queues_fill(struct controller *controller)
{
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		queues_add_all(controller, subjects[i].cache, subjects[i].queue);
	queues_add_all(controller, CACHE_CLUSTER_POLICIES, QUEUE_POLICIES);
	queues_add_singletons(controller);
}

void queues_prune(struct controller *controller)
{
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		if (!runs(controller, subjects[i].queue))
			kube_queue_prune(controller->queues[subjects[i].queue],
					 controller->caches[subjects[i].cache]);
	/* They share the queue of the other policies. */
	if (!runs(controller, QUEUE_POLICIES))
		queues_add_all(controller, CACHE_CLUSTER_POLICIES, QUEUE_POLICIES);
}
