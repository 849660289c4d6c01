/*
 * The snapshot behind the forks comes to belong to them: a fork whose pod is lost starts from it
 * again, and it goes with the last of them. Until then it has a ttl, in case we are killed.
 *
 * A policy can take rights away, and needs its Sandbox's UID. So a fork that inherits one is made
 * suspended, and is let go once the controller knows the policy.
 */
#include "lib/fork.h"
#include "cli/box/create.h"
#include "cli/box/policy.h"
#include "cli/box/snapshot.h"
#include "cli/box/start.h"
#include "lib/clock.h"

#define ORPHAN_TTL_S 3600

struct brood {
	struct ledger ledger;
	const struct box *original;
	const struct fork_order *order;
	struct patience patience; /* never 0: only the last wait can be left out */
	json_t *snapshot;
	json_t *inherited; /* the policies that the original owns */
	json_t *forks, *policies;
};

static void brood_done(struct brood *brood)
{
	ledger_done(&brood->ledger);
	json_decref(brood->snapshot);
	json_decref(brood->inherited);
	json_decref(brood->forks);
	json_decref(brood->policies);
}

/* NULL for a new one. */
static char *name_of(const struct fork_order *order, size_t index)
{
	if (!order->name)
		return NULL;
	return order->count == 1 ? strdup(order->name)
				 : text_format("%s-%zu", order->name, index + 1);
}

static int check_order(const struct cluster *cluster, const struct fork_order *order,
		       struct error *err)
{
	int r = 0;

	if (order->count < 1 || order->count > BOX_MAX_FORKS)
		return error_msg(err, EINVAL, "ask for 1 to %d forks", BOX_MAX_FORKS);
	for (size_t i = 0; r == 0 && order->name && i < order->count; i++) {
		auto_free char *name = name_of(order, i);

		r = !name ? error_oom(err)
			  : recipe_check_name(name, err) ?: box_check_name_is_free(cluster, name, err);
	}
	return r ?: recipe_check_labels(&order->labels, err);
}

static int take_snapshot(struct brood *brood, struct error *err)
{
	return snapshot_begin(&brood->ledger, brood->original, NULL,
			      brood->patience.seconds + ORPHAN_TTL_S, &brood->snapshot, err)
		       ?: snapshot_await(brood->ledger.cluster, &brood->snapshot, &brood->patience,
					 err);
}

static int hold(const struct brood *brood, json_t *manifest, struct error *err)
{
	if (json_array_size(brood->inherited) > 0 &&
	    json_object_set_new(json_at(manifest, "spec"), "operatingMode",
				json_string("Suspended")))
		return error_oom(err);
	return 0;
}

static int release(const struct brood *brood, struct error *err)
{
	const struct cluster *cluster = brood->ledger.cluster;
	json_t *object, *running;
	size_t i;
	int r = 0;

	json_array_foreach(brood->policies, i, object)
		r = r ?: policy_await(cluster, object, POLICY_KNOWN, &brood->patience, err);
	if (r < 0 || json_array_size(brood->inherited) == 0)
		return r;
	json_array_foreach(brood->forks, i, object) {
		r = cluster_patch(cluster, &kube_sandboxes, kube_name(object),
				  resumption_patch(object, clock_wall_ms()), &running, err);
		if (r < 0)
			return r;
		json_array_set_new(brood->forks, i, running);
	}
	return 0;
}

static int create_fork(struct brood *brood, size_t index, struct error *err)
{
	const struct fork_order *order = brood->order;
	const struct patience *patience = &brood->patience;
	auto_free char *name = name_of(order, index);
	const struct recipe recipe = { .name = name,
				       .labels = order->labels,
				       .ttl_s = order->ttl_s };
	auto_json json_t *manifest = NULL;
	auto_box struct box fork = { 0 };
	const json_t *policy;
	size_t i;
	int r;

	if (patience->cancelled && patience->cancelled(patience->ctx))
		return error_msg(err, EINTR, "interrupted");
	if ((r = snapshot_fork_manifest(brood->ledger.cluster, brood->snapshot, &manifest, err)) <
		    0 ||
	    (r = recipe_apply(&recipe, manifest, clock_wall_ms(), err)) < 0 ||
	    (r = hold(brood, manifest, err)) < 0 ||
	    (r = ledger_create(&brood->ledger, &kube_sandboxes, take_ptr(&manifest), &fork.sandbox,
			       err)) < 0)
		return r;
	json_array_foreach(brood->inherited, i, policy)
		r = r
			    ?: policy_copy(&brood->ledger, policy, brood->original, &fork,
					   brood->policies, err);
	return r ?: json_array_append(brood->forks, fork.sandbox) < 0 ? error_oom(err) : 0;
}

static int hand_over_snapshot(const struct brood *brood, struct error *err)
{
	auto_json json_t *owners = json_array();
	const json_t *fork;
	size_t i;

	json_array_foreach(brood->forks, i, fork)
		if (json_array_append_new(owners, ledger_reference(&kube_sandboxes, fork)) < 0)
			return error_oom(err);
	return cluster_patch(
		brood->ledger.cluster, &kube_snapshots, kube_name(brood->snapshot),
		json_pack("{s{sO} s{sn}}", "metadata", "ownerReferences", owners, "spec", "ttl"),
		NULL, err);
}

static int await_forks(const struct brood *brood, bool waits, json_t *summaries, struct error *err)
{
	const struct cluster *cluster = brood->ledger.cluster;
	json_t *object;
	size_t i;
	int r = 0;

	json_array_foreach(brood->forks, i, object) {
		auto_box struct box fork = { .sandbox = json_incref(object) };

		r = waits ? start_await(cluster, &fork, &brood->patience, err) : 0;
		if (r < 0)
			return error_wrap(err, r, "start %s", box_name(&fork));
		if (json_array_append_new(summaries, box_summary(&fork)) < 0)
			return error_oom(err);
	}
	return 0;
}

int box_fork(const struct cluster *cluster, const struct box *box, const struct fork_order *order,
	     const struct patience *patience, json_t **ret, struct error *err)
{
	__attribute__((cleanup(brood_done))) struct brood brood = {
		{ .cluster = cluster },	  box, order, *patience, .forks = json_array(),
		.policies = json_array(),
	};
	auto_json json_t *summaries = json_array();
	int r = check_order(cluster, order, err);

	brood.patience.seconds = patience->seconds ?: PATIENCE_DEFAULT_S;
	r = r ?: policy_list_owned(cluster, box, &brood.inherited, err);
	r = r ?: take_snapshot(&brood, err);
	for (size_t i = 0; r == 0 && i < order->count; i++)
		r = create_fork(&brood, i, err);
	r = r ?: hand_over_snapshot(&brood, err);
	r = r ?: release(&brood, err);
	r = r ?: await_forks(&brood, patience->seconds > 0, summaries, err);
	if (r < 0)
		return ledger_undo(&brood.ledger, error_wrap(err, r, "fork %s", box_name(box)),
				   err);
	*ret = take_ptr(&summaries);
	return 0;
}
