/*
 * A change only marks a plan as unsent. Each node's timer then sends, in order, its authority and
 * identity, the cluster's addresses, its unsent plans, its orders and `synced`, as fast as the
 * connection takes them. A slow node thus costs no more than a bounded backlog, and skips the
 * versions that it was too slow for.
 */
#include "controller/fleet_state.h"
#include "controller/versions.h"
#include "lib/clock.h"
#include "lib/log.h"
#include "lib/text.h"

#include <utlist.h>

#define MAX_BACKLOG (1 << 20)
#define BACKLOG_WAIT_MS 10
#define MAX_ADDRESSES 256
#define RETRY_MS 5000
#define MINTING_PATIENCE_MS 5000
/* Renewing this early lets a node outlast a long absence of the controller. */
#define RENEWALS_PER_LIFETIME 6

/* A message of its own, since the node passes its authority on to the proxy. */
static int send_identity(struct node *node, struct error *err)
{
	const struct fleet *fleet = node->fleet;
	auto_identity struct identity own = { 0 };
	char name[CERTIFICATE_NODE_NAME_SIZE];
	int r;

	if (!fleet->link_ca.certificate)
		return 0;
	certificate_node_name(node->name, name);
	r = identity_issue(CERTIFICATE_SERVER, name, fleet->intermediate_s, &fleet->link_ca, &own,
			   err);
	if (r < 0)
		return r;
	channel_send(peer_channel(node->peer), "identity",
		     json_pack("{so so so}", "root", identity_certificate_pem(&fleet->link_ca),
			       "certificate", identity_certificate_pem(&own), "key",
			       identity_key_pem(&own)),
		     NULL, 0);
	return 0;
}

static int send_authority(struct node *node, struct error *err)
{
	const struct fleet *fleet = node->fleet;
	json_t *body;
	int r = issuer_delegate(fleet->issuer, node->name, fleet->intermediate_s, &body, err);

	if (r < 0)
		return r;
	channel_send(peer_channel(node->peer), "authority", body, NULL, 0);
	r = send_identity(node, err);
	if (r < 0)
		return r;
	node->has_authority = true;
	timer_start(node->renew, fleet->intermediate_s * 1000 / RENEWALS_PER_LIFETIME);
	return 0;
}

/* The first message of a batch carries the view, so the node never holds more than its view says.
 */
static void send_with_view(struct node *node, const char *type, json_t *body, bool *has_view)
{
	const struct fleet *fleet = node->fleet;

	if (!*has_view && json_object_set_new(body, "view", fleet->handler->view(fleet->ctx)) < 0)
		json_decref(take_ptr(&body));
	*has_view = true;
	channel_send(peer_channel(node->peer), type, body, NULL, 0);
}

void fleet_send_drop(struct node *node, const char *uid)
{
	if (node->served && node->fleet->issuer)
		send_with_view(node, "drop", json_pack("{ss}", "uid", uid), &(bool){ false });
}

void fleet_set_sent(struct assignment *assignment, bool sent)
{
	if (sent && !assignment->sent)
		DL_DELETE2(assignment->node->unsent, assignment, prev_unsent, next_unsent);
	else if (!sent && assignment->sent)
		DL_APPEND2(assignment->node->unsent, assignment, prev_unsent, next_unsent);
	assignment->sent = sent;
}

static bool must_wait(const struct node *node, const struct assignment *assignment)
{
	const struct fleet *fleet = node->fleet;

	return !node->synced && clock_monotonic_ms() < node->patient_ms &&
	       fleet->handler->is_minting(fleet->ctx, json_text(assignment->plan, "namespace"),
					  json_string_value(assignment->name));
}

static json_t *usage_of(const struct assignment *assignment)
{
	const struct fleet *fleet = assignment->node->fleet;

	if (!assignment->node->has_meter)
		return NULL;
	return fleet->handler->usage(fleet->ctx, json_text(assignment->plan, "namespace"),
				     json_string_value(assignment->name));
}

void fleet_send_claim(const struct assignment *assignment)
{
	const struct node *node = assignment->node;

	if (assignment->claim && node->served && node->peer)
		channel_send(
			peer_channel(node->peer), "claimed",
			json_pack("{ss sO}", "uid", assignment->uid, "claim", assignment->claim),
			NULL, 0);
}

static void send_plan(struct assignment *assignment, bool *has_view)
{
	auto_json json_t *plan =
		json_pack("{ss sO* sO* sI so*}", "uid", assignment->uid, "name", assignment->name,
			  "sandbox", assignment->sandbox, "generation", assignment->generation,
			  "usage", usage_of(assignment));
	int r = json_object_update(plan, assignment->plan);

	/* It may lack its usage. */
	if (assignment->node->fleet->held)
		return;
	send_with_view(assignment->node, "plan", r < 0 ? NULL : json_pack("{sO}", "plan", plan),
		       has_view);
	fleet_send_claim(assignment);
	assignment->ever_sent = true;
	fleet_set_sent(assignment, true);
}

void fleet_catch_up(void *ctx)
{
	struct node *node = ctx;
	struct assignment *assignment, *next;
	bool has_view = false, waiting = false;
	struct channel *channel;
	struct error err;

	if (!node->served || node->fleet->held || !node->fleet->cluster || !node->fleet->issuer)
		return;
	if (!node->has_authority && send_authority(node, &err) < 0) {
		log_error("%s", err.message);
		timer_start(node->send, RETRY_MS);
		return;
	}
	channel = peer_channel(node->peer);
	/* A node that is behind gets only the latest, and no plan before it. */
	if (!node->has_cluster && stream_queued(channel_stream(channel)) > MAX_BACKLOG) {
		timer_start(node->send, BACKLOG_WAIT_MS);
		return;
	}
	if (!node->has_cluster)
		channel_send(channel, "cluster", json_copy(node->fleet->cluster), NULL, 0);
	node->has_cluster = true;
	DL_FOREACH_SAFE2(node->unsent, assignment, next, next_unsent) {
		if (stream_queued(channel_stream(channel)) > MAX_BACKLOG) {
			timer_start(node->send, BACKLOG_WAIT_MS);
			return;
		}
		if (must_wait(node, assignment))
			waiting = true;
		else
			send_plan(assignment, &has_view);
	}
	if (waiting || node->fleet->held) {
		timer_start(node->send, BACKLOG_WAIT_MS);
		return;
	}
	if (!node->has_orders && stream_queued(channel_stream(channel)) > MAX_BACKLOG) {
		timer_start(node->send, BACKLOG_WAIT_MS);
		return;
	}
	if (!node->has_orders)
		send_with_view(node, "snapshots", fleet_orders_message(node), &(bool){ false });
	node->has_orders = true;
	if (!node->synced)
		send_with_view(node, "synced", json_object(), &has_view);
	if (!node->synced && node->has_meter)
		node->fleet->handler->metered(node->fleet->ctx, node->name);
	node->synced = true;
}

void fleet_renew(void *ctx)
{
	struct node *node = ctx;

	node->has_authority = false;
	timer_start(node->send, 0);
}

static void set_served(struct node *node, bool served)
{
	const struct fleet *fleet = node->fleet;
	const struct assignment *assignment;

	node->served = served;
	DL_FOREACH(node->assignments, assignment)
		fleet->handler->moved(fleet->ctx, json_text(assignment->plan, "namespace"),
				      json_string_value(assignment->name));
}

void fleet_serve(struct fleet *fleet, const char *name, bool has_plans)
{
	struct node *node = fleet_find_node(fleet, name);

	node->patient_ms = has_plans ? clock_monotonic_ms() + MINTING_PATIENCE_MS : 0;
	set_served(node, true);
	fleet_renew(node);
}

void fleet_retire(struct fleet *fleet, const char *name, bool wanted)
{
	struct node *node = fleet_find_node(fleet, name);

	if (!node || !node->peer)
		return;
	channel_send(peer_channel(node->peer), "retire", json_pack("{sb}", "wanted", wanted), NULL,
		     0);
	if (!wanted)
		json_decref(take_ptr(&node->retirement));
	else if (!node->retirement)
		node->retirement = json_object();
}

const json_t *fleet_retirement(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node ? node->retirement : NULL;
}

static void *on_joined(void *ctx, struct peer *peer, const char *name)
{
	struct node *node = fleet_need_node(ctx, name);
	struct assignment *assignment;

	if (!node)
		return NULL;
	peer_free(node->peer);
	node->peer = peer;
	node->served = node->synced = node->has_cluster = node->has_meter = false;
	fleet_forget_connection(node);
	DL_FOREACH(node->assignments, assignment)
		fleet_set_sent(assignment, false);
	return node;
}

static void take_versions(struct assignment *assignment, const json_t *reported)
{
	auto_json json_t *versions = reported ? versions_annotations(reported) : NULL;
	const struct fleet *fleet = assignment->node->fleet;

	if (!versions || json_equal(versions, assignment->versions))
		return;
	json_decref(assignment->versions);
	assignment->versions = take_ptr(&versions);
	fleet->handler->described(fleet->ctx, json_text(assignment->plan, "namespace"),
				  json_string_value(assignment->name));
}

static void take_acknowledgement(struct node *node, const json_t *body)
{
	const struct fleet *fleet = node->fleet;
	struct assignment *assignment = fleet_own_pod(node, body);

	if (!assignment)
		return;
	take_versions(assignment, json_at(body, "versions"));
	if (assignment->applied || assignment->generation != json_int(body, "generation"))
		return;
	assignment->applied = true;
	assignment->inherited = false;
	json_decref(take_ptr(&assignment->outdated));
	fleet->handler->applied(fleet->ctx, json_text(assignment->plan, "namespace"),
				json_string_value(assignment->name));
}

static void take_addresses(struct node *node, json_t *addresses)
{
	while (json_array_size(addresses) > MAX_ADDRESSES)
		json_array_remove(addresses, json_array_size(addresses) - 1);
	json_decref(node->addresses);
	node->addresses = json_incref(addresses);
}

static void take_stages(const struct node *node, const json_t *body)
{
	const struct fleet *fleet = node->fleet;
	const struct assignment *assignment = fleet_own_pod(node, body);

	if (assignment)
		fleet->handler->timed(fleet->ctx, json_text(assignment->plan, "namespace"),
				      json_string_value(assignment->name), body);
}

static bool on_message(void *member, const char *type, json_t *body)
{
	struct node *node = member;

	if (text_equal(type, "applied")) {
		take_acknowledgement(node, body);
		return true;
	}
	if (text_equal(type, "stages")) {
		take_stages(node, body);
		return true;
	}
	if (text_equal(type, "meter")) {
		node->has_meter = true;
		return true;
	}
	if (text_equal(type, "addresses")) {
		take_addresses(node, json_at(body, "addresses"));
	} else if (text_equal(type, "status")) {
		json_decref(node->report);
		node->report = json_incref(body);
	} else if (text_equal(type, "retired") && node->retirement) {
		json_decref(node->retirement);
		node->retirement = json_incref(body);
	} else {
		return fleet_take_snapshot_message(node, type, body);
	}
	node->fleet->handler->reported(node->fleet->ctx, node->name);
	return true;
}

static void on_left(void *member)
{
	struct node *node = member;

	node->peer = NULL;
	node->synced = false;
	fleet_forget_connection(node);
	set_served(node, false);
	fleet_release_node(node);
}

const struct link_handler fleet_link_handler = { on_joined, on_message, on_left };
