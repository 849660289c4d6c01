/* Which plans depend on a Service, on its endpoints, and on whether those are a namespace's pods.
 */
#include "controller/api/network_policy.h"
#include "controller/egress/policy.h"
#include "controller/index.h"
#include "controller/pod.h"
#include "controller/triggers_state.h"
#include "lib/clock.h"
#include "lib/ip.h"
#include "lib/loop.h"
#include "lib/shortage.h"

/* A pod leaves its EndpointSlice a moment after it has gone, which must not close its Service. */
#define DEPARTURE_MS 5000

/* Sets the value under a chain of keys. NULL removes it, and the objects that are then empty. */
static int put(json_t *index, const char *const *keys, json_t *value)
{
	if (!keys[1] && value)
		return json_object_set(index, *keys, value);
	if (keys[1] && value && !json_at(index, *keys))
		json_object_set_new(index, *keys, json_object());
	if (keys[1] && put(json_at(index, *keys), keys + 1, value) < 0)
		return -1;
	if (!keys[1] || json_object_size(json_at(index, *keys)) == 0)
		json_object_del(index, *keys);
	return 0;
}

static void store(json_t *index, const char *const *keys, const json_t *value)
{
	shortage_unless(put(index, keys, (json_t *)value) == 0);
}

static void refresh_users(struct controller *controller, const char *namespace, const char *service)
{
	json_t *users = json_at(controller->triggers->users, namespace, service), *policies, *value;
	const char *home, *name;

	json_object_foreach(users, home, policies) {
		struct kube_cache *cache =
			controller->caches[*home ? CACHE_POLICIES : CACHE_CLUSTER_POLICIES];
		size_t seen = 0;

		json_object_foreach(policies, name, value)
			triggers_refresh(controller, kube_cache_get(cache, home, name), &seen);
		network_policy_review(controller, home);
	}
}

/* Only under a ceiling does a Service's use depend on which pods there are. */
static bool watches_own_services(const struct controller *controller, const char *namespace)
{
	return json_at(controller->triggers->users, namespace) &&
	       kube_cache_in(controller->caches[CACHE_CLUSTER_POLICIES], "");
}

static void refresh_address(struct controller *controller, const char *namespace,
			    const char *address)
{
	auto_json json_t *slices = json_object();
	const json_t *slice;
	const char *name;

	shortage_unless(index_collect(controller->triggers->endpoints, namespace, address,
				      kube_cache_in(controller->caches[CACHE_SLICES], namespace),
				      slices) == 0);
	json_object_foreach(slices, name, slice)
		refresh_users(controller, namespace, json_text(slice, "service"));
}

void triggers_sweep(void *ctx)
{
	struct triggers *triggers = ctx;
	int64_t now_ms = clock_monotonic_ms();
	const char *namespace, *address;
	json_t *addresses, *until;
	void *next, *next_address;

	json_object_foreach_safe(triggers->departed, next, namespace, addresses) {
		json_object_foreach_safe(addresses, next_address, address, until) {
			if (json_integer_value(until) > now_ms)
				continue;
			refresh_address(triggers->controller, namespace, address);
			json_object_del(addresses, address);
		}
		if (json_object_size(addresses) == 0)
			json_object_del(triggers->departed, namespace);
	}
	if (json_object_size(triggers->departed))
		timer_start(triggers->sweep, DEPARTURE_MS);
}

static void note_departure(struct triggers *triggers, const json_t *pod)
{
	auto_json json_t *until = json_integer(clock_monotonic_ms() + DEPARTURE_MS);
	const json_t *address;
	size_t i;

	json_array_foreach(pod_addresses(pod), i, address)
		store(triggers->departed,
		      JSON_KEYS(kube_namespace(pod), json_string_value(address)), until);
	if (!timer_running(triggers->sweep))
		timer_start(triggers->sweep, DEPARTURE_MS);
}

void triggers_follow_addresses(struct controller *controller, const json_t *old, const json_t *new)
{
	const json_t *address;
	size_t i;

	if (!watches_own_services(controller, kube_namespace(new ?: old)))
		return;
	if (old)
		note_departure(controller->triggers, old);
	json_array_foreach(pod_addresses(new), i, address)
		refresh_address(controller, kube_namespace(new), json_string_value(address));
}

static void index_user(struct triggers *triggers, const json_t *policy, const json_t *value)
{
	const json_t *rule, *service;
	size_t i, j;

	json_array_foreach(policy_rules(policy), i, rule)
		json_array_foreach(json_at(rule, "services"), j, service)
			store(triggers->users,
			      JSON_KEYS(json_text(service, "namespace"), json_text(service, "name"),
					kube_namespace(policy), kube_name(policy)),
			      value);
}

void triggers_follow_users(struct triggers *triggers, const json_t *old, const json_t *new)
{
	index_user(triggers, old, NULL);
	index_user(triggers, new, json_true());
}

void triggers_on_service(void *ctx, const json_t *old, const json_t *new)
{
	if (!SAME(old, new, "reach") || !SAME(old, new, "spec"))
		refresh_users(ctx, kube_namespace(new ?: old), kube_name(new ?: old));
}

static void index_slice(struct controller *controller, const json_t *slice, const json_t *value)
{
	const char *namespace = kube_namespace(slice), *service = json_text(slice, "service");

	if (!slice)
		return;
	store(controller->triggers->slices, JSON_KEYS(namespace, service, kube_name(slice)), value);
	refresh_users(controller, namespace, service);
}

static void index_endpoints(struct triggers *triggers, const json_t *old, const json_t *new)
{
	auto_strv struct strv addresses = { 0 };
	struct ip_addr address;
	const json_t *text;
	size_t i;

	json_array_foreach(json_at(new, "addresses"), i, text)
		if (ip_parse(json_string_value(text), &address) == 0)
			strv_add(&addresses, "%s", IP_TEXT(address));
	shortage_unless(index_put(triggers->endpoints, new ?: old, &addresses) == 0);
}

void triggers_on_slice(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;

	index_endpoints(controller->triggers, old, new);
	if (!SAME(old, new, "service"))
		index_slice(ctx, old, NULL);
	index_slice(ctx, new, new);
}

const json_t *triggers_slices(const struct triggers *triggers)
{
	return triggers->slices;
}

const json_t *triggers_departed(const struct triggers *triggers, const char *namespace)
{
	return json_at(triggers->departed, namespace);
}
