/* A change only notes a name. What is sent is read from the caches when there is room for it. */
#include "controller/usage/accounts.h"

#include "controller/api/lineage.h"
#include "controller/pod.h"
#include "controller/snapshot/snapshot.h"
#include "controller/usage/subject.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/shortage.h"
#include "lib/text.h"
#include "lib/usage.h"

/* Out of the way of a claim that is being bound. */
#define DELAY_MS 100
#define BATCH 128
#define MAX_BACKLOG (256 << 10)
#define KEY_SIZE 400

static const struct source {
	const char *kind;
	enum cache_id cache;
	json_t *(*holding)(const struct controller *controller, const json_t *object);
} sources[] = {
	{ USAGE_KIND_SNAPSHOT, CACHE_SNAPSHOTS, holding_of_snapshot },
	{ USAGE_KIND_VOLUME, CACHE_VOLUME_CLAIMS, holding_of_volume },
	{ USAGE_KIND_SUSPENDED, CACHE_SANDBOXES, holding_of_sandbox },
};

struct accounts {
	struct controller *controller;
	struct timer *timer;
	/* Sets of KIND/NAMESPACE/NAME, which are yet to be sent */
	json_t *pods, *holdings;
	char *keeper;
	bool listing; /* the holdings are all that there are */
};

static void note(struct accounts *accounts, json_t *set, const char *kind, const json_t *object)
{
	char key[KEY_SIZE];

	text_print(key, sizeof(key), "%s/%s/%s", kind, kube_namespace(object), kube_name(object));
	shortage_unless(json_object_set(set, key, json_true()) == 0);
	if (!timer_running(accounts->timer))
		timer_start(accounts->timer, DELAY_MS);
}

static const json_t *look_up(const struct accounts *accounts, enum cache_id cache, const char *key)
{
	const char *start = strchr(key, '/') + 1, *name = strchr(start, '/') + 1;
	char namespace[KEY_SIZE];

	text_print(namespace, sizeof(namespace), "%.*s", (int)(name - start - 1), start);
	return kube_cache_get(accounts->controller->caches[cache], namespace, name);
}

static struct channel *channel_to(const struct accounts *accounts, const char *node)
{
	return node ? fleet_meter_channel(accounts->controller->fleet, node) : NULL;
}

static bool is_behind(struct channel *channel)
{
	return channel && stream_queued(channel_stream(channel)) > MAX_BACKLOG;
}

/* ---- Sending ---- */

/* A message of its own, since a new plan would have to be applied by the proxy and the shim. */
static void send_labels(struct accounts *accounts)
{
	const char *key;
	json_t *value;
	void *next;

	json_object_foreach_safe(accounts->pods, next, key, value) {
		const json_t *pod = look_up(accounts, CACHE_PODS, key);
		struct channel *channel = channel_to(accounts, pod_node(pod));

		if (is_behind(channel))
			continue;
		if (channel && pod_needs_plan(pod))
			channel_send(channel, "usage",
				     json_pack("{ss so}", "uid", kube_uid(pod), "usage",
					       subject_of_pod(accounts->controller, pod)),
				     NULL, 0);
		json_object_del(accounts->pods, key);
	}
}

static json_t *item_for(const struct accounts *accounts, const char *key)
{
	const struct source *source = sources;

	while (!text_after(key, source->kind))
		source++;
	return source->holding(accounts->controller, look_up(accounts, source->cache, key))
		       ?: json_null();
}

static void send_batch(struct accounts *accounts, struct channel *channel)
{
	json_t *items = json_object();
	bool whole;
	void *first;

	while (items && json_object_size(items) < BATCH &&
	       (first = json_object_iter(accounts->holdings))) {
		const char *key = json_object_iter_key(first);

		shortage_unless(json_object_set_new(items, key, item_for(accounts, key)) == 0);
		json_object_del(accounts->holdings, key);
	}
	/* An item that could not be made would strike its object from the books. */
	if (accounts->controller->damaged) {
		json_decref(items);
		return;
	}
	whole = accounts->listing && json_object_size(accounts->holdings) == 0;
	accounts->listing &= !whole;
	channel_send(channel, "holdings",
		     json_pack("{sb so sb}", "keeper", true, "items", items, "whole", whole), NULL,
		     0);
}

static bool has_holdings_to_send(const struct accounts *accounts)
{
	return !accounts->controller->damaged &&
	       (accounts->listing || json_object_size(accounts->holdings));
}

static void send_noted(void *ctx)
{
	struct accounts *accounts = ctx;
	struct channel *keeper = channel_to(accounts, accounts->keeper);

	send_labels(accounts);
	/* It gets the whole list when it is back. */
	if (!keeper) {
		json_object_clear(accounts->holdings);
		accounts->listing = false;
	}
	while (has_holdings_to_send(accounts) && !is_behind(keeper))
		send_batch(accounts, keeper);
	if (has_holdings_to_send(accounts) || json_object_size(accounts->pods))
		timer_start(accounts->timer, DELAY_MS);
}

/* ---- Who keeps the books ---- */

static void list_source(struct accounts *accounts, const struct source *source)
{
	json_t *all = kube_cache_all(accounts->controller->caches[source->cache]), *objects,
	       *object;
	const char *namespace, *name;

	json_object_foreach(all, namespace, objects) {
		json_object_foreach(objects, name, object) {
			auto_json json_t *item = source->holding(accounts->controller, object);

			if (item)
				note(accounts, accounts->holdings, source->kind, object);
		}
	}
}

static void tell_part(struct accounts *accounts, const char *node)
{
	struct channel *channel = channel_to(accounts, node);

	if (!channel)
		return;
	if (!text_equal(node, accounts->keeper)) {
		channel_send(channel, "holdings", json_pack("{sb}", "keeper", false), NULL, 0);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		list_source(accounts, &sources[i]);
	accounts->listing = true;
	timer_start(accounts->timer, 0);
}

static bool runs_sunaba(const json_t *node)
{
	return kube_condition(node, CONDITION_NODE_READY);
}

static bool is_older(const json_t *node, const json_t *other)
{
	return (strcmp(json_text(node, "metadata", "creationTimestamp") ?: "",
		       json_text(other, "metadata", "creationTimestamp") ?: "")
			?: strcmp(kube_name(node), kube_name(other))) < 0;
}

/*
 * Whether the node is well plays no part. One that is away makes up the time when it is back, and
 * a stand-in would have counted that too.
 */
static void choose_keeper(struct accounts *accounts)
{
	json_t *nodes = kube_cache_in(accounts->controller->caches[CACHE_NODES], ""), *node;
	auto_free char *former = NULL;
	const json_t *oldest = NULL;
	const char *name;
	char *chosen;

	json_object_foreach(nodes, name, node)
		if (runs_sunaba(node) && (!oldest || is_older(node, oldest)))
			oldest = node;
	if (text_equal(kube_name(oldest), accounts->keeper))
		return;
	chosen = strdup(kube_name(oldest));
	shortage_unless(chosen);
	if (!chosen)
		return;
	former = accounts->keeper;
	accounts->keeper = chosen;
	tell_part(accounts, former);
	tell_part(accounts, accounts->keeper);
}

void accounts_on_metered(void *ctx, const char *node)
{
	struct accounts *accounts = ((struct controller *)ctx)->accounts;

	if (!accounts->keeper)
		choose_keeper(accounts);
	tell_part(accounts, node);
}

void accounts_repair(struct accounts *accounts)
{
	json_t *all = kube_cache_all(accounts->controller->caches[CACHE_PODS]), *pods, *pod;
	const char *namespace, *name;

	if (!controller_is_synced(accounts->controller))
		return;
	choose_keeper(accounts);
	tell_part(accounts, accounts->keeper);
	json_object_foreach(all, namespace, pods)
		json_object_foreach(pods, name, pod)
			if (pod_needs_plan(pod))
				note(accounts, accounts->pods, "pod", pod);
}

/* ---- Following changes ---- */

static void note_holdings(struct accounts *accounts, const char *kind, json_t *objects)
{
	const json_t *object;
	const char *name;

	json_object_foreach(objects, name, object)
		note(accounts, accounts->holdings, kind, object);
}

static void note_sandbox(struct accounts *accounts, const json_t *sandbox)
{
	const struct controller *controller = accounts->controller;
	const char *namespace = kube_namespace(sandbox);
	auto_json json_t *snapshots = NULL;

	if (lineage_pod(controller, sandbox))
		note(accounts, accounts->pods, "pod", sandbox);
	if (kube_condition_is_true(sandbox, "Suspended"))
		note(accounts, accounts->holdings, USAGE_KIND_SUSPENDED, sandbox);
	if (kube_cache_in(controller->caches[CACHE_SNAPSHOTS], namespace))
		snapshots = snapshots_of(controller, namespace, kube_name(sandbox));
	note_holdings(accounts, USAGE_KIND_SNAPSHOT, snapshots);
	note_holdings(accounts, USAGE_KIND_VOLUME,
		      kube_cache_owned_by(controller->caches[CACHE_VOLUME_CLAIMS], namespace,
					  kube_uid(sandbox)));
}

static bool same_labels(const json_t *old, const json_t *new)
{
	const json_t *before = json_at(old, "metadata", "labels");
	const json_t *after = json_at(new, "metadata", "labels");

	return before == after || json_equal(before, after);
}

static bool same_standing(const json_t *old, const json_t *new)
{
	return old && new &&same_labels(old, new) && kube_same_controller(old, new) &&
	       same_labels(json_at(old, "spec", "podTemplate"),
			   json_at(new, "spec", "podTemplate"));
}

static void on_sandbox(struct accounts *accounts, const json_t *old, const json_t *new)
{
	if (kube_condition_is_true(old, "Suspended") != kube_condition_is_true(new, "Suspended"))
		note(accounts, accounts->holdings, USAGE_KIND_SUSPENDED, new ?: old);
	if (!same_standing(old, new))
		note_sandbox(accounts, new ?: old);
}

static void on_claim(struct accounts *accounts, const json_t *claim)
{
	json_t *sandboxes = kube_cache_owned_by(accounts->controller->caches[CACHE_SANDBOXES],
						kube_namespace(claim), kube_uid(claim));
	const json_t *sandbox;
	const char *name;

	json_object_foreach(sandboxes, name, sandbox)
		note_sandbox(accounts, sandbox);
}

void accounts_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		      const json_t *new)
{
	struct accounts *accounts = controller->accounts;

	/* No node has asked yet. */
	if (!accounts->keeper)
		return;
	if (cache == CACHE_NODES &&
	    (runs_sunaba(old) != runs_sunaba(new) || !text_equal(kube_uid(old), kube_uid(new))))
		choose_keeper(accounts);
	else if (cache == CACHE_PODS && old && pod_needs_plan(new) && !same_standing(old, new))
		note(accounts, accounts->pods, "pod", new);
	else if (cache == CACHE_SANDBOXES)
		on_sandbox(accounts, old, new);
	else if (cache == CACHE_CLAIMS && new && !same_standing(old, new))
		on_claim(accounts, new);
	else if (cache == CACHE_SNAPSHOTS)
		note(accounts, accounts->holdings, USAGE_KIND_SNAPSHOT, new ?: old);
	else if (cache == CACHE_VOLUME_CLAIMS && (owning_sandbox(old) || owning_sandbox(new)))
		note(accounts, accounts->holdings, USAGE_KIND_VOLUME, new ?: old);
}

json_t *accounts_usage_of(void *ctx, const char *namespace, const char *pod)
{
	const struct controller *controller = ctx;
	const json_t *object = kube_cache_get(controller->caches[CACHE_PODS], namespace, pod);

	return object ? subject_of_pod(controller, object) : NULL;
}

struct accounts *accounts_new(struct controller *controller)
{
	struct accounts *accounts = malloc(sizeof(*accounts));

	if (!accounts)
		return NULL;
	*accounts = (struct accounts){ .controller = controller,
				       .timer = timer_new(send_noted, accounts),
				       .pods = json_object(),
				       .holdings = json_object() };
	if (accounts->timer && accounts->pods && accounts->holdings)
		return accounts;
	accounts_free(accounts);
	return NULL;
}

void accounts_free(struct accounts *accounts)
{
	if (!accounts)
		return;
	timer_free(accounts->timer);
	json_decref(accounts->pods);
	json_decref(accounts->holdings);
	free(accounts->keeper);
	free(accounts);
}
