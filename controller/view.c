#include "controller/view.h"

#include "controller/vault/vault.h"

/* The caches that plans are compiled from, and then NULL. */
static struct kube_cache *source(const struct controller *controller, size_t index)
{
	static const enum cache_id own[] = {
		CACHE_POLICIES,	 CACHE_CLUSTER_POLICIES,
		CACHE_PROFILES,	 CACHE_NAMESPACES,
		CACHE_PODS,	 CACHE_SANDBOXES,
		CACHE_CLAIMS,	 CACHE_SERVICES,
		CACHE_SLICES,	 CACHE_NODES,
		CACHE_SNAPSHOTS,
	};

	return index < ARRAY_SIZE(own) ? controller->caches[own[index]]
				       : vault_cache(controller->vault, index - ARRAY_SIZE(own));
}

json_t *view_describe(const struct controller *controller)
{
	auto_json json_t *view = json_object();
	const struct kube_cache *cache;

	for (size_t i = 0; (cache = source(controller, i)); i++) {
		const char *kind = kube_cache_resource(cache)->plural;
		json_int_t newest = (json_int_t)kube_cache_newest(cache);

		if (newest > json_int(view, kind) &&
		    json_object_set_new(view, kind, json_integer(newest)) < 0)
			return NULL;
	}
	return take_ptr(&view);
}

bool view_is_reached(const struct controller *controller, const json_t *view,
		     const int64_t *listed_ms)
{
	struct kube_cache *cache;
	bool reached = true;

	for (size_t i = 0; (cache = source(controller, i)); i++)
		if ((json_int_t)kube_cache_position(cache) <
		    json_int(view, kube_cache_resource(cache)->plural))
			reached &= listed_ms && kube_cache_freshen(cache, *listed_ms);
	return reached;
}
