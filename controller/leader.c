#include "controller/leader.h"

#include "controller/authority.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/queues.h"
#include "controller/reception.h"
#include "lib/clock.h"
#include "lib/ip.h"
#include "lib/kube/lease.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/text.h"

#include <limits.h>

#define MIN_LEASE_SECONDS 2
#define MAX_LEASE_SECONDS 3600
#define POLL_MS 5
#define PRUNE_MS 30000
/* For the open writes, and again for the release. */
#define RETIRE_MS 3000

struct leader {
	struct controller *controller;
	struct kube_lease *lease;
	char identity[HOST_NAME_MAX + 16], address[80];
	int64_t elected_ms; /* 0 unless it holds the Lease */
	bool in_touch, retiring;
	struct timer *poll, *prune, *deadline;
	bool done; /* with a step of retiring */
};

static void prune(void *ctx)
{
	struct leader *leader = ctx;

	queues_prune(leader->controller);
	timer_start(leader->prune, PRUNE_MS);
}

/*
 * A watch may lag behind the last leader's writes. Most of those would only make ours conflict, but
 * an unseen adoption, pool member or reservation for a snapshot would be made a second time.
 */
static bool has_caught_up(const struct leader *leader)
{
	static const enum cache_id written[] = { CACHE_SANDBOXES, CACHE_TEMPLATES, CACHE_POOLS,
						 CACHE_CLAIMS, CACHE_PODS };
	const struct controller *controller = leader->controller;
	bool fresh = kube_cache_freshen(controller->caches[CACHE_SNAPSHOTS], leader->elected_ms);

	for (size_t i = 0; i < ARRAY_SIZE(written) && !controller->settings->external_api; i++)
		fresh &= kube_cache_freshen(controller->caches[written[i]], leader->elected_ms);
	return fresh && controller_is_synced(controller);
}

static void set_leading(struct controller *controller, bool leading)
{
	log_info("%s", leading ? "leading" : "no longer leading");
	controller->leading = leading;
	if (leading) {
		fleet_take_over(controller->fleet);
		authority_take_over(controller);
	}
	/* The leader has tokens minted for every pod, a follower only for those of its nodes. */
	planner_mark_all(controller->planner);
	queues_review(controller);
}

static void direct_nodes(struct leader *leader)
{
	struct controller *controller = leader->controller;
	bool in_touch = kube_lease_is_in_touch(leader->lease);

	if (in_touch != leader->in_touch)
		log_warning("%s with the API server", in_touch ? "in touch again" : "out of touch");
	leader->in_touch = in_touch;
	controller->ready = controller->has_link_ca && controller->has_egress_ca && in_touch &&
			    !leader->retiring;
	link_set_open(controller->link, in_touch && !leader->retiring);
	reception_advise(controller->reception, kube_lease_other_address(leader->lease), !in_touch);
}

/* Only where replicas are named after their pods, as our own name shows. */
static bool holder_has_ended(const struct leader *leader)
{
	const struct controller *controller = leader->controller;
	const json_t *pods = kube_cache_in(controller->caches[CACHE_PODS], SYSTEM_NAMESPACE);
	const json_t *holder = json_object_get(pods, kube_lease_holder(leader->lease));

	return json_object_get(pods, controller->settings->replica_name) &&
	       (!holder || pod_has_finished(holder));
}

void leader_review(void *ctx)
{
	struct leader *leader = ctx;
	struct controller *controller = leader->controller;
	bool held = kube_lease_is_held(leader->lease) && !leader->retiring;

	if (controller_is_synced(controller))
		kube_lease_campaign(leader->lease);
	if (controller_is_synced(controller) && holder_has_ended(leader))
		kube_lease_write_off(leader->lease);
	leader->elected_ms = held ? leader->elected_ms ?: clock_monotonic_ms() : 0;
	if (controller->leading && !held)
		set_leading(controller, false);
	else if (held && !controller->leading && has_caught_up(leader))
		set_leading(controller, true);
	if (held && !controller->leading)
		timer_start(leader->poll, POLL_MS);
	direct_nodes(leader);
}

void leader_review_soon(struct leader *leader)
{
	if (!leader->retiring)
		timer_start(leader->poll, 0);
}

static bool is_writing(const struct controller *controller)
{
	for (size_t i = 0; i < N_QUEUES; i++)
		if (kube_queue_is_writing(controller->queues[i]))
			return true;
	return false;
}

static void on_poll(void *ctx)
{
	struct leader *leader = ctx;

	if (!leader->retiring)
		leader_review(leader);
	else if (is_writing(leader->controller))
		timer_start(leader->poll, POLL_MS);
	else
		leader->done = true;
}

static void on_deadline(void *ctx)
{
	((struct leader *)ctx)->done = true;
}

static void finish_step(struct leader *leader)
{
	leader->done = false;
	timer_start(leader->deadline, RETIRE_MS);
	loop_run_until(&leader->done);
}

void leader_retire(struct leader *leader)
{
	leader->retiring = true;
	leader_review(leader);
	timer_start(leader->poll, 0);
	finish_step(leader);
	/* The next leader must not list before such a write lands. */
	if (is_writing(leader->controller)) {
		log_warning("writes are still open, so the Lease is left to run out");
		return;
	}
	kube_lease_release(leader->lease, &leader->done);
	finish_step(leader);
}

static int describe_replica(struct leader *leader, struct error *err)
{
	const struct settings *settings = leader->controller->settings;
	char host[HOST_NAME_MAX + 1] = "";
	struct ip_addr address;

	if (settings->lease_seconds < MIN_LEASE_SECONDS ||
	    settings->lease_seconds > MAX_LEASE_SECONDS)
		return error_msg(err, EINVAL, "--lease-seconds must be from %d to %d",
				 MIN_LEASE_SECONDS, MAX_LEASE_SECONDS);
	gethostname(host, sizeof(host) - 1);
	text_print(leader->identity, sizeof(leader->identity), "%s-%d", host, getpid());
	if (text_empty(settings->link_address))
		return 0;
	if (ip_parse(settings->link_address, &address) < 0)
		return error_msg(err, EINVAL, "--link-address must be an IP address");
	return text_print(leader->address, sizeof(leader->address),
			  strchr(settings->link_address, ':') ? "[%s]:%u" : "%s:%u",
			  settings->link_address, settings->link_port);
}

DEFINE_CLEANUP(struct leader *, leader_free)

int leader_new(struct controller *controller, struct leader **ret, struct error *err)
{
	const struct settings *settings = controller->settings;
	auto_with(leader_free) struct leader *leader = malloc(sizeof(*leader));
	struct kube_lease_config config = { .namespace = SYSTEM_NAMESPACE,
					    .name = LEASE,
					    .address_key = ANNOTATION_LINK_ADDRESS,
					    .seconds = settings->lease_seconds };
	struct kube_config *api;
	int r;

	if (!leader)
		return error_oom(err);
	*leader = (struct leader){ .controller = controller,
				   .in_touch = true,
				   .poll = timer_new(on_poll, leader),
				   .prune = timer_new(prune, leader),
				   .deadline = timer_new(on_deadline, leader) };
	if (!leader->poll || !leader->prune || !leader->deadline)
		return error_oom(err);
	config.identity =
		text_empty(settings->replica_name) ? leader->identity : settings->replica_name;
	config.address = leader->address;
	if ((r = describe_replica(leader, err)) < 0 ||
	    (r = kube_config_load(settings->kubeconfig, &api, err)) < 0 ||
	    (r = kube_lease_new(api, &config, leader_review, leader, &leader->lease, err)) < 0)
		return r;
	timer_start(leader->prune, PRUNE_MS);
	*ret = take_ptr(&leader);
	return 0;
}

void leader_free(struct leader *leader)
{
	if (!leader)
		return;
	kube_lease_free(leader->lease);
	timer_free(leader->poll);
	timer_free(leader->prune);
	timer_free(leader->deadline);
	free(leader);
}
