/* The snapshot orders that each node should have, and what it says of snapshots and restores. */
#include "controller/fleet_state.h"
#include "lib/names.h"
#include "lib/text.h"

/* A report has an order's `about` in it. */
#define MAX_REPORT_BYTES 32768
#define MAX_EARLY_BYTES (1 << 20)

static int put(json_t **table, const char *key, json_t *value)
{
	if (!*table)
		*table = json_object();
	return json_object_set(*table, key, value) < 0 ? -ENOMEM : 0;
}

static void send_soon(struct node *node)
{
	node->has_orders = false;
	timer_start(node->send, 0);
}

int fleet_order(struct fleet *fleet, const char *name, const char *id, json_t *order)
{
	auto_json json_t *taken = order;
	struct node *node = taken ? fleet_need_node(fleet, name) : NULL;

	if (!node)
		return -ENOMEM;
	if (json_equal(json_at(node->orders, id), taken))
		return 0;
	send_soon(node);
	return put(&node->orders, id, taken);
}

void fleet_withdraw_order(struct fleet *fleet, const char *name, const char *id)
{
	struct node *node = fleet_find_node(fleet, name);

	if (!node)
		return;
	json_object_del(node->orders, id);
	json_object_del(node->order_reports, id);
	send_soon(node);
	fleet_release_node(node);
}

json_t *fleet_orders(const struct fleet *fleet, const char *name)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node ? node->orders : NULL;
}

bool fleet_takes_orders(const struct fleet *fleet, const char *name, const char *namespace)
{
	json_t *orders = fleet_orders(fleet, name);
	const json_t *order;
	size_t own = 0;
	const char *id;

	json_object_foreach(orders, id, order)
		own += text_equal(json_text(order, "namespace"), namespace);
	return json_object_size(orders) + own < FLEET_MAX_ORDERS;
}

const char *fleet_node_with_bucket(const struct fleet *fleet)
{
	const struct node *best = NULL;

	for (const struct node *node = fleet->nodes; node; node = node->hh.next)
		if (node->peer && json_flag(node->report, "bucket") &&
		    json_object_size(node->orders) <
			    (best ? json_object_size(best->orders) : FLEET_MAX_ORDERS))
			best = node;
	return best ? best->name : NULL;
}

const json_t *fleet_order_report(const struct fleet *fleet, const char *name, const char *id)
{
	const struct node *node = fleet_find_node(fleet, name);

	return node && json_at(node->orders, id) ? json_at(node->order_reports, id) : NULL;
}

bool fleet_has_restored(const struct fleet *fleet, const char *uid, const char *id)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);
	const char *said = assignment ? json_text(assignment->node->restored, uid) : NULL;

	return said && (!id || text_equal(said, id));
}

const char *fleet_restore_refusal(const struct fleet *fleet, const char *uid)
{
	const struct assignment *assignment = fleet_find_assignment(fleet, uid);

	return assignment ? json_string_value(assignment->refusal) : NULL;
}

static void forget_unplanned(struct node *node)
{
	const json_t *id;
	const char *uid;
	void *next;

	json_object_foreach_safe(node->restored, next, uid, id)
		if (!fleet_find_assignment(node->fleet, uid))
			json_object_del(node->restored, uid);
}

json_t *fleet_orders_message(struct node *node)
{
	const json_t *said;
	const char *key;
	void *next;

	json_object_foreach_safe(node->order_reports, next, key, said)
		if (!json_at(node->orders, key))
			json_object_del(node->order_reports, key);
	forget_unplanned(node);
	return json_pack("{so}", "orders",
			 node->orders ? json_incref(node->orders) : json_object());
}

void fleet_forget_connection(struct node *node)
{
	node->has_orders = false;
	node->early_bytes = 0;
	json_decref(take_ptr(&node->order_reports));
	json_decref(take_ptr(&node->retirement));
	forget_unplanned(node);
}

/*
 * A node speaks as soon as it has joined, and this replica's caches may be behind. So until it is
 * synced, what it says is kept, within bounds, to be believed once there is an order or a plan.
 */
static bool may_keep(struct node *node, const json_t *body, bool is_known)
{
	size_t bytes = json_dumpb(body, NULL, 0, JSON_COMPACT);

	if (bytes > MAX_REPORT_BYTES)
		return false;
	if (!is_known)
		node->early_bytes += bytes;
	return is_known || (!node->synced && node->early_bytes <= MAX_EARLY_BYTES);
}

static void take_report(struct node *node, json_t *body)
{
	const struct fleet *fleet = node->fleet;
	const char *id = json_text(body, "snapshot") ?: "";
	const json_t *order = json_at(node->orders, id);

	if (!may_keep(node, body, order) || put(&node->order_reports, id, body) < 0)
		return;
	if (order)
		fleet->handler->order_reported(fleet->ctx, json_text(order, "namespace"),
					       json_text(order, "name"));
}

static void take_restored(struct node *node, json_t *body)
{
	const struct assignment *assignment = fleet_own_pod(node, body);
	const char *uid = json_text(body, "uid"), *id = json_text(body, "snapshot");
	const struct fleet *fleet = node->fleet;

	if (!uid || !id || !may_keep(node, body, assignment) ||
	    put(&node->restored, uid, json_at(body, "snapshot")) < 0)
		return;
	if (assignment)
		fleet->handler->restored(fleet->ctx, json_text(assignment->plan, "namespace"),
					 json_string_value(assignment->name));
}

static void take_notice(struct node *node, const json_t *body)
{
	struct assignment *assignment = fleet_own_pod(node, body);
	const struct fleet *fleet = node->fleet;
	const char *namespace, *name;

	if (!assignment)
		return;
	namespace = json_text(assignment->plan, "namespace");
	name = json_string_value(assignment->name);
	fleet->handler->noticed(fleet->ctx, namespace, name, body);
	if (!text_equal(json_text(body, "reason"), REASON_RESTORE_REFUSED) ||
	    !may_keep(node, body, true))
		return;
	json_decref(assignment->refusal);
	assignment->refusal = json_incref(json_at(body, "message"));
	fleet->handler->restored(fleet->ctx, namespace, name);
}

bool fleet_take_snapshot_message(struct node *node, const char *type, json_t *body)
{
	if (text_equal(type, "snapshot"))
		take_report(node, body);
	else if (text_equal(type, "restored"))
		take_restored(node, body);
	else if (text_equal(type, "notice"))
		take_notice(node, body);
	else
		return false;
	return true;
}
