/*
 * The caches and queues that the reconcilers share. controller.c says which change wakes which
 * reconciler.
 */
#pragma once

#include "controller/fleet.h"
#include "controller/settings.h"
#include "lib/kube/queue.h"

enum cache_id {
	CACHE_SANDBOXES,
	CACHE_TEMPLATES,
	CACHE_POOLS,
	CACHE_CLAIMS,
	CACHE_PROFILES,
	CACHE_SNAPSHOTS,
	CACHE_POLICIES,
	CACHE_CLUSTER_POLICIES,
	CACHE_NAMESPACES,
	CACHE_PODS,
	CACHE_SERVICES,
	CACHE_VOLUME_CLAIMS,
	CACHE_NETWORK_POLICIES,
	CACHE_SLICES,
	CACHE_NODES,
	CACHE_RUNTIME_CLASS,
	CACHE_LINK_CA,
	CACHE_LINK_BUNDLE,
	CACHE_EGRESS_CA,
	CACHE_GATEWAY_IDENTITY,
	N_CACHES
};

enum queue_id {
	QUEUE_SANDBOXES,
	QUEUE_TEMPLATES,
	QUEUE_NETWORK_POLICIES,
	QUEUE_POOLS,
	QUEUE_MEMBERS,
	QUEUE_CLAIMS,
	QUEUE_PROFILES,
	QUEUE_SNAPSHOTS,
	QUEUE_POLICIES,
	QUEUE_PODS,
	QUEUE_NODES,
	QUEUE_RUNTIME_CLASS,
	QUEUE_AUTHORITIES,
	QUEUE_UNINSTALL,
	QUEUE_QUARANTINE,
	N_QUEUES
};

struct controller {
	const struct settings *settings;
	struct kube_client *client;
	struct kube_cache *caches[N_CACHES];
	struct kube_queue *queues[N_QUEUES];
	struct vault *vault;
	struct addresses *addresses;
	struct triggers *triggers;
	struct planner *planner;
	struct enforcement *enforcement;
	struct index *templates_by_hash;
	struct index *snapshots;
	struct ledger *ledger;
	struct claims *claims;
	struct accounts *accounts;
	struct pool_state *pools; /* a hash table, by UID */
	struct fleet *fleet;
	struct reception *reception;
	struct link *link;
	struct leader *leader;
	struct tracing *tracing; /* NULL without a collector */
	struct uninstall *uninstall;
	struct status_server *health;
	struct repair *repair;
	unsigned n_synced; /* of the caches and the vault */
	bool has_link_ca, has_egress_ca;
	bool ready;   /* to serve nodes */
	bool leading; /* the queues run */
	bool damaged; /* see repair.h */
};

int controller_new(const struct settings *settings, struct controller **ret, struct error *err);
void controller_free(struct controller *controller);
DEFINE_CLEANUP(struct controller *, controller_free)

static inline bool controller_is_synced(const struct controller *controller)
{
	return controller->n_synced == N_CACHES + 1;
}

/* Whether what is derived from the caches can be acted on. */
static inline bool controller_is_sound(const struct controller *controller)
{
	return controller_is_synced(controller) && !controller->damaged;
}

/*
 * Hears of every change to the Sandbox API's kinds and their children, to profiles, snapshots and
 * egress policies, as a cache's `changed` does.
 */
typedef void observer_fn(struct controller *controller, enum cache_id cache, const json_t *old,
			 const json_t *new);

/* Records a Warning Event about an object of that cache. A follower records no Events. */
void controller_warn(const struct controller *controller, enum cache_id cache, const json_t *object,
		     const char *reason, const char *message);
/* The same, with the reason and message of one of its conditions. */
void controller_warn_of(const struct controller *controller, enum cache_id cache,
			const json_t *object, const char *condition);
/* Records a Normal Event. */
void controller_inform(const struct controller *controller, enum cache_id cache,
		       const json_t *object, const char *reason, const char *message);
