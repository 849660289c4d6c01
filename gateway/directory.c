#include "gateway/directory.h"

#include "lib/kube/cache.h"
#include "lib/kube/kinds.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/sandbox.h"
#include "lib/text.h"
#include "lib/vm_size.h"

#include <utlist.h>

#define LAST_APPLIED "kubectl.kubernetes.io/last-applied-configuration"
#define MAX_GRAVES 10000
#define REINDEX_MS 100

enum {
	SANDBOXES,
	CLAIMS,
	PODS,
	DAEMONS,
	N_CACHES
};

struct directory {
	struct kube_cache *caches[N_CACHES];
	unsigned n_synced;
	void (*ready)(void *ctx);
	void *ctx;
	json_t *by_id;
	struct timer *reindex; /* runs while that lacks one, for want of memory */
	/* The ids of Sandboxes and claims that went lately, and before that. */
	json_t *graves, *old_graves;
	struct directory_wait *waits;
};

/* ---- What is kept ---- */

static int keep_metadata(json_t *kept, const json_t *whole)
{
	json_t *all = json_at(whole, "metadata", "annotations"), *annotations = json_copy(all);

	json_object_del(annotations, LAST_APPLIED);
	if (all && json_object_set_new(json_at(kept, "metadata"), "annotations", annotations) < 0)
		return -ENOMEM;
	return kube_keep_controller(kept, whole)
		       ?: kube_keep(kept, whole, "metadata", "labels")
		       ?: kube_keep(kept, whole, "metadata", "generation")
		       ?: kube_keep(kept, whole, "metadata", "creationTimestamp");
}

static int keep_size(json_t *kept, const json_t *whole)
{
	const json_t *pod = json_at(whole, "spec", "podTemplate", "spec");

	return json_object_set_new(kept, "size", vm_size_of(pod)) < 0 ? -ENOMEM : 0;
}

static int trim_sandbox(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return keep_metadata(kept, whole)
		       ?: kube_keep(kept, whole, "spec", "operatingMode")
		       ?: kube_keep(kept, whole, "spec", "shutdownTime")
		       ?: kube_keep(kept, whole, "spec", "shutdownPolicy")
		       ?: keep_size(kept, whole)
		       ?: kube_keep(kept, whole, "status", "conditions");
}

static int trim_claim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return keep_metadata(kept, whole)
		       ?: kube_keep(kept, whole, "spec", "warmPoolRef")
		       ?: kube_keep(kept, whole, "spec", "lifecycle")
		       ?: kube_keep(kept, whole, "status");
}

static int trim_pod(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	const char *container = pod_default_container(whole);

	if (json_object_set_new(kept, "spec",
				json_pack("{s[{ss*}]}", "containers", "name", container)) < 0)
		return -ENOMEM;
	return kube_keep_controller(kept, whole)
		       ?: kube_keep(kept, whole, "metadata", "labels", LABEL_SANDBOX_UID)
		       ?: kube_keep(kept, whole, "metadata", "labels", LABEL_QUARANTINED)
		       ?: kube_keep(kept, whole, "spec", "nodeName")
		       ?: kube_keep(kept, whole, "spec", "runtimeClassName")
		       ?: kube_keep(kept, whole, "status", "phase");
}

static int trim_daemon(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return kube_keep(kept, whole, "spec", "nodeName")
		       ?: kube_keep(kept, whole, "status", "phase")
		       ?: kube_keep(kept, whole, "status", "podIP");
}

/* ---- Changes ---- */

static void on_change(void *ctx, const json_t *old, const json_t *new)
{
	struct directory *directory = ctx;
	struct directory_wait *wait;

	DL_FOREACH(directory->waits, wait)
		if (text_equal(wait->namespace, kube_namespace(new ?: old)))
			wait->changed(wait->ctx);
}

static void bury(struct directory *directory, const json_t *object)
{
	char id[SANDBOX_ID_SIZE];

	if (!directory->graves || json_object_size(directory->graves) >= MAX_GRAVES) {
		json_decref(directory->old_graves);
		directory->old_graves = directory->graves;
		directory->graves = json_object();
	}
	if (sandbox_id(object, id) == 0)
		json_object_set(directory->graves, id, json_true());
}

/* Returns whether that was news. */
static bool index_sandbox(struct directory *directory, const json_t *sandbox)
{
	char id[SANDBOX_ID_SIZE];

	if (sandbox_id(sandbox, id) < 0 || json_at(directory->by_id, id))
		return false;
	if (json_object_set_new(directory->by_id, id,
				json_pack("[ss]", kube_namespace(sandbox), kube_name(sandbox))) ==
	    0)
		return true;
	timer_start(directory->reindex, REINDEX_MS);
	return false;
}

static void reindex(void *ctx)
{
	struct directory *directory = ctx;
	const char *namespace, *name;
	json_t *sandboxes, *sandbox;

	json_object_foreach(kube_cache_all(directory->caches[SANDBOXES]), namespace, sandboxes)
		json_object_foreach(sandboxes, name, sandbox)
			if (index_sandbox(directory, sandbox))
				on_change(directory, NULL, sandbox);
}

static void on_sandbox(void *ctx, const json_t *old, const json_t *new)
{
	struct directory *directory = ctx;
	char id[SANDBOX_ID_SIZE];

	if (new) {
		index_sandbox(directory, new);
	} else if (sandbox_id(old, id) == 0) {
		json_object_del(directory->by_id, id);
		bury(directory, old);
	}
	on_change(directory, old, new);
}

static void on_claim(void *directory, const json_t *old, const json_t *new)
{
	if (!new)
		bury(directory, old);
	on_change(directory, old, new);
}

static void on_synced(void *ctx)
{
	struct directory *directory = ctx;

	if (++directory->n_synced == N_CACHES)
		directory->ready(directory->ctx);
}

struct directory *directory_new(struct kube_client *client, void (*ready)(void *ctx), void *ctx)
{
	static const struct kube_cache_spec specs[N_CACHES] = {
		[SANDBOXES] = { &kube_sandboxes, NULL, NULL, trim_sandbox, on_sandbox, on_synced },
		[CLAIMS] = { &kube_claims, NULL, NULL, trim_claim, on_claim, on_synced },
		[PODS] = { &kube_pods, NULL, "labelSelector=" LABEL_NAME_HASH, trim_pod, on_change,
			   on_synced },
		[DAEMONS] = { &kube_pods, SYSTEM_NAMESPACE,
			      "labelSelector=app.kubernetes.io/component%3Dnode", trim_daemon,
			      on_change, on_synced },
	};
	auto_with(directory_free) struct directory *directory = malloc(sizeof(*directory));

	if (!directory)
		return NULL;
	*directory = (struct directory){ .ready = ready,
					 .ctx = ctx,
					 .by_id = json_object(),
					 .reindex = timer_new(reindex, directory) };
	for (size_t i = 0; i < N_CACHES; i++)
		if (!(directory->caches[i] = kube_cache_new(client, &specs[i], directory)))
			return NULL;
	/* Upstream's controller can be installed without its extensions. */
	kube_cache_tolerate_absence(directory->caches[CLAIMS]);
	return directory->by_id && directory->reindex ? take_ptr(&directory) : NULL;
}

void directory_free(struct directory *directory)
{
	if (!directory)
		return;
	for (size_t i = 0; i < N_CACHES; i++)
		kube_cache_free(directory->caches[i]);
	timer_free(directory->reindex);
	json_decref(directory->by_id);
	json_decref(directory->graves);
	json_decref(directory->old_graves);
	free(directory);
}

void directory_offer(struct directory *directory, const json_t *whole)
{
	if (text_equal(json_text(whole, "kind"), kube_sandboxes.kind))
		kube_cache_offer(directory->caches[SANDBOXES], whole);
	else if (text_equal(json_text(whole, "kind"), kube_claims.kind))
		kube_cache_offer(directory->caches[CLAIMS], whole);
}

void directory_wait_start(struct directory *directory, struct directory_wait *wait)
{
	DL_APPEND(directory->waits, wait);
}

void directory_wait_stop(struct directory *directory, struct directory_wait *wait)
{
	DL_DELETE(directory->waits, wait);
}

/* ---- Lookups ---- */

json_t *directory_sandbox(const struct directory *directory, const char *namespace,
			  const char *name)
{
	return kube_cache_get(directory->caches[SANDBOXES], namespace, name);
}

json_t *directory_claim(const struct directory *directory, const char *namespace, const char *name)
{
	return kube_cache_get(directory->caches[CLAIMS], namespace, name);
}

json_t *directory_sandboxes(const struct directory *directory, const char *namespace)
{
	return kube_cache_in(directory->caches[SANDBOXES], namespace);
}

json_t *directory_claim_of(const struct directory *directory, const json_t *sandbox)
{
	struct kube_owner owner = kube_controller(sandbox);
	json_t *claim = directory_claim(directory, kube_namespace(sandbox), owner.name);

	return claim && text_equal(kube_uid(claim), owner.uid) ? claim : NULL;
}

json_t *directory_pod_of(const struct directory *directory, const json_t *sandbox)
{
	json_t *pods = kube_cache_owned_by(directory->caches[PODS], kube_namespace(sandbox),
					   kube_uid(sandbox));

	/* No other, since RBAC is asked about the pod of that name. */
	return json_object_get(pods, kube_name(sandbox));
}

static bool is_buried(const struct directory *directory, const char *id)
{
	return json_at(directory->graves, id) || json_at(directory->old_graves, id);
}

/* The garbage collector takes a moment to follow a claim's deletion. */
static bool is_going(const struct directory *directory, const json_t *sandbox)
{
	const char *owner = kube_controller(sandbox).uid;
	char id[SANDBOX_ID_SIZE];

	return kube_is_deleting(sandbox) ||
	       kube_is_deleting(directory_claim_of(directory, sandbox)) ||
	       (owner && sandbox_id_from(kube_namespace(sandbox), owner, id) == 0 &&
		is_buried(directory, id));
}

static bool is_in_use(const struct directory *directory, const json_t *sandbox)
{
	return sandbox && !text_equal(kube_controller(sandbox).kind, kube_pools.kind) &&
	       !is_going(directory, sandbox);
}

static json_t *look_up(const struct directory *directory, const char *id)
{
	const json_t *place = json_object_get(directory->by_id, id);

	return directory_sandbox(directory, json_string_value(json_array_get(place, 0)),
				 json_string_value(json_array_get(place, 1)));
}

json_t *directory_find(const struct directory *directory, const char *id)
{
	json_t *sandbox = look_up(directory, id);

	return is_in_use(directory, sandbox) ? sandbox : NULL;
}

bool directory_saw_it_go(const struct directory *directory, const char *id)
{
	const json_t *sandbox = look_up(directory, id);

	return sandbox ? is_going(directory, sandbox) : is_buried(directory, id);
}

const char *directory_node_address(const struct directory *directory, const char *node)
{
	const char *name, *best = NULL;
	json_t *pod;

	json_object_foreach(kube_cache_in(directory->caches[DAEMONS], SYSTEM_NAMESPACE), name, pod)
		if (text_equal(json_text(pod, "spec", "nodeName"), node) &&
		    text_equal(json_text(pod, "status", "phase"), "Running") &&
		    (!best || !kube_is_deleting(pod)))
			best = json_text(pod, "status", "podIP");
	return best;
}
