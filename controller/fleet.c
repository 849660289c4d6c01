#include "controller/fleet.h"

#include "controller/fleet_state.h"
#include "lib/clock.h"
#include "lib/kube/share.h"

#include <sys/param.h>
#include <utlist.h>

/* How long nodes may take to find a new leader. */
#define REGROUP_MS 10000

struct node *fleet_find_node(const struct fleet *fleet, const char *name)
{
	struct node *node;

	HASH_FIND_STR(fleet->nodes, name, node);
	return node;
}

struct assignment *fleet_find_assignment(const struct fleet *fleet, const char *uid)
{
	struct assignment *assignment;

	HASH_FIND_STR(fleet->assignments, uid, assignment);
	return assignment;
}

struct assignment *fleet_own_pod(const struct node *node, const json_t *body)
{
	struct assignment *assignment =
		fleet_find_assignment(node->fleet, json_text(body, "uid") ?: "");

	return assignment && assignment->node == node ? assignment : NULL;
}

void fleet_release_node(struct node *node)
{
	if (node->peer || node->assignments || node->report || node->addresses ||
	    json_object_size(node->orders))
		return;
	HASH_DEL(node->fleet->nodes, node);
	json_decref(node->orders);
	json_decref(node->order_reports);
	json_decref(node->restored);
	json_decref(node->retirement);
	timer_free(node->send);
	timer_free(node->renew);
	free(node);
}

struct node *fleet_need_node(struct fleet *fleet, const char *name)
{
	struct node *node = fleet_find_node(fleet, name);
	size_t len = strlen(name);

	if (node)
		return node;
	node = calloc(1, sizeof(*node) + len + 1);
	if (!node)
		return NULL;
	memcpy(node->name, name, len + 1);
	HASH_ADD(hh, fleet->nodes, name, len, node);
	if (!node->hh.tbl) {
		free(node);
		return NULL;
	}
	node->fleet = fleet;
	node->send = timer_new(fleet_catch_up, node);
	node->renew = timer_new(fleet_renew, node);
	if (node->send && node->renew)
		return node;
	fleet_release_node(node);
	return NULL;
}

static struct assignment *new_assignment(struct fleet *fleet, const char *name, const char *uid)
{
	size_t len = strlen(uid);
	auto_free struct assignment *assignment = calloc(1, sizeof(*assignment) + len + 1);
	struct node *node = assignment ? fleet_need_node(fleet, name) : NULL;

	if (!node)
		return NULL;
	memcpy(assignment->uid, uid, len + 1);
	HASH_ADD(hh, fleet->assignments, uid, len, assignment);
	if (!assignment->hh.tbl) {
		fleet_release_node(node);
		return NULL;
	}
	assignment->node = node;
	assignment->inherited = !fleet->issuer;
	DL_APPEND(node->assignments, assignment);
	DL_APPEND2(node->unsent, assignment, prev_unsent, next_unsent);
	return take_ptr(&assignment);
}

static void assignment_free(struct fleet *fleet, struct assignment *assignment)
{
	HASH_DEL(fleet->assignments, assignment);
	fleet_set_sent(assignment, true);
	json_object_del(assignment->node->restored, assignment->uid);
	DL_DELETE(assignment->node->assignments, assignment);
	fleet_release_node(assignment->node);
	json_decref(assignment->versions);
	json_decref(assignment->refusal);
	json_decref(assignment->claim);
	json_decref(assignment->plan);
	json_decref(assignment->name);
	json_decref(assignment->sandbox);
	json_decref(assignment->outdated);
	json_decref(assignment->findings);
	free(assignment);
}

static int note_outdated(struct assignment *assignment)
{
	if (!assignment->outdated)
		assignment->outdated = json_object();
	return json_object_update(assignment->outdated, assignment->findings) < 0 ? -ENOMEM : 0;
}

static json_t *shared_part(json_t *plan)
{
	auto_json json_t *part = json_copy(plan);

	if (!part)
		return NULL;
	json_object_del(part, "uid");
	json_object_del(part, "name");
	json_object_del(part, "sandbox");
	return kube_share(part);
}

int fleet_assign(struct fleet *fleet, const char *node, json_t *plan, json_t *findings)
{
	const char *uid = json_text(plan, "uid");
	json_t *sandbox = json_at(plan, "sandbox");
	auto_json json_t *part = shared_part(plan);
	/* A pod never moves to another node. */
	struct assignment *assignment =
		part ? fleet_find_assignment(fleet, uid) ?: new_assignment(fleet, node, uid) : NULL;
	int64_t now_ms = clock_wall_ms();
	bool changed;

	if (!assignment)
		return -ENOMEM;
	changed = !json_equal(assignment->plan, part) ||
		  (sandbox != assignment->sandbox && !json_equal(sandbox, assignment->sandbox));
	/* What was never sent cannot be held, which also bounds the notes while a node is away. */
	if (changed && assignment->ever_sent && note_outdated(assignment) < 0)
		return -ENOMEM;
	json_decref(assignment->findings);
	assignment->findings = kube_share(findings) ?: json_incref(findings);
	if (!changed)
		return 0;

	json_decref(assignment->plan);
	assignment->plan = take_ptr(&part);
	assignment->name = assignment->name ?: json_incref(json_at(plan, "name"));
	json_decref(assignment->sandbox);
	assignment->sandbox = json_incref(sandbox);
	/* Following the clock keeps a restarted controller from using a number again. */
	fleet->last_generation =
		now_ms > fleet->last_generation ? now_ms : fleet->last_generation + 1;
	assignment->generation = fleet->last_generation;
	assignment->ever_sent = assignment->applied = false;
	fleet_set_sent(assignment, false);
	timer_start(assignment->node->send, 0);
	return 0;
}

void fleet_note_claim(struct fleet *fleet, const char *uid, const json_t *claim)
{
	struct assignment *assignment = fleet_find_assignment(fleet, uid);
	json_t *name = json_at(claim, "metadata", "name");

	if (!assignment || !name || json_equal(name, assignment->claim))
		return;
	json_decref(assignment->claim);
	assignment->claim = json_incref(name);
	if (assignment->sent)
		fleet_send_claim(assignment);
}

void fleet_drop(struct fleet *fleet, const char *uid)
{
	struct assignment *assignment = fleet_find_assignment(fleet, uid);

	if (!assignment)
		return;
	fleet_send_drop(assignment->node, uid);
	assignment_free(fleet, assignment);
}

const json_t *fleet_plan(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment ? assignment->plan : NULL;
}

json_t *fleet_versions(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment ? assignment->versions : NULL;
}

bool fleet_is_applied(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment && assignment->applied;
}

/* A generation is the time at which its plan was made. */
struct fleet_lag fleet_lag(const struct fleet *fleet)
{
	int64_t now_ms = clock_wall_ms();
	struct fleet_lag lag = { 0 };

	for (const struct assignment *each = fleet->assignments; each; each = each->hh.next) {
		if (!each->applied) {
			lag.count++;
			lag.oldest_ms = MAX(lag.oldest_ms, now_ms - each->generation);
		}
	}
	lag.oldest_ms = MIN(lag.oldest_ms, clock_monotonic_ms() - fleet->regrouped_ms + REGROUP_MS);
	return lag;
}

json_t *fleet_findings(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment ? assignment->findings : NULL;
}

json_t *fleet_outdated_findings(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment ? assignment->outdated : NULL;
}

const json_t *fleet_finding(const struct fleet *fleet, const char *uid, const char *policy_id)
{
	return json_at(fleet_findings(fleet, uid), policy_id);
}

bool fleet_awaits(const struct fleet *fleet, const char *uid, const char *policy_id)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment && !assignment->applied &&
	       (json_at(assignment->findings, policy_id) ||
		json_at(assignment->outdated, policy_id));
}

bool fleet_is_inherited(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment && assignment->inherited;
}

bool fleet_is_regrouping(const struct fleet *fleet)
{
	return clock_monotonic_ms() < fleet->regrouped_ms;
}

bool fleet_is_expected(const struct fleet *fleet, const char *uid)
{
	return fleet_is_inherited(fleet, uid) && fleet_is_regrouping(fleet);
}

bool fleet_serves(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node && node->served;
}

bool fleet_is_linked(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node && node->peer;
}

struct channel *fleet_meter_channel(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	if (!node || !node->served || !node->has_meter)
		return NULL;
	return peer_channel(node->peer);
}

void fleet_take_over(struct fleet *fleet)
{
	struct assignment *assignment;
	struct node *node, *next;

	fleet->regrouped_ms = clock_monotonic_ms() + REGROUP_MS;
	HASH_ITER(hh, fleet->nodes, node, next) {
		DL_FOREACH(node->assignments, assignment) {
			assignment->applied &= node->peer && assignment->sent;
			assignment->inherited = !assignment->applied;
		}
		if (!node->peer)
			json_decref(take_ptr(&node->report));
		fleet_release_node(node);
	}
}

const json_t *fleet_report(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node ? node->report : NULL;
}

const json_t *fleet_addresses(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node ? node->addresses : NULL;
}

void fleet_forget_report(struct fleet *fleet, const char *name)
{
	struct node *node = fleet_find_node(fleet, name);

	/* A node that is still connected may register again, and will not repeat itself. */
	if (!node || node->peer)
		return;
	json_decref(take_ptr(&node->report));
	json_decref(take_ptr(&node->addresses));
	fleet_release_node(node);
}

void fleet_set_issuer(struct fleet *fleet, struct issuer *issuer)
{
	struct node *node, *next;

	issuer_free(fleet->issuer);
	fleet->issuer = issuer;
	HASH_ITER(hh, fleet->nodes, node, next)
		fleet_renew(node);
}

void fleet_set_link_ca(struct fleet *fleet, const struct identity *ca)
{
	struct node *node, *next;

	if (fleet->link_ca.certificate &&
	    X509_cmp(fleet->link_ca.certificate, ca->certificate) == 0)
		return;
	identity_done(&fleet->link_ca);
	X509_up_ref(ca->certificate);
	EVP_PKEY_up_ref(ca->key);
	fleet->link_ca = *ca;
	HASH_ITER(hh, fleet->nodes, node, next)
		fleet_renew(node);
}

void fleet_hold(struct fleet *fleet, bool held)
{
	fleet->held = held;
	for (struct node *node = fleet->nodes; node && !held; node = node->hh.next)
		timer_start(node->send, 0);
}

void fleet_set_cluster(struct fleet *fleet, json_t *cluster)
{
	struct node *node, *next;

	json_decref(fleet->cluster);
	fleet->cluster = cluster;
	HASH_ITER(hh, fleet->nodes, node, next) {
		node->has_cluster = false;
		timer_start(node->send, 0);
	}
}

struct fleet *fleet_new(unsigned intermediate_minutes, const struct fleet_handler *handler,
			void *ctx)
{
	struct fleet *fleet = malloc(sizeof(*fleet));

	if (fleet)
		*fleet = (struct fleet){ .handler = handler,
					 .ctx = ctx,
					 .intermediate_s = (int64_t)intermediate_minutes * 60 };
	return fleet;
}

void fleet_free(struct fleet *fleet)
{
	struct assignment *assignment, *next_assignment;
	struct node *node, *next_node;

	if (!fleet)
		return;
	HASH_ITER(hh, fleet->assignments, assignment, next_assignment)
		assignment_free(fleet, assignment);
	HASH_ITER(hh, fleet->nodes, node, next_node) {
		json_decref(take_ptr(&node->report));
		json_decref(take_ptr(&node->addresses));
		json_decref(take_ptr(&node->orders));
		node->peer = NULL;
		fleet_release_node(node);
	}
	issuer_free(fleet->issuer);
	identity_done(&fleet->link_ca);
	json_decref(fleet->cluster);
	free(fleet);
}
