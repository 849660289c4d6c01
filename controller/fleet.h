/* The nodes and their plans: what each should hold, what it has been sent, and what it says. */
#pragma once

#include "controller/issuer.h"
#include "controller/link.h"

/* So that a node's orders fit one message. */
#define FLEET_MAX_ORDERS 4096

struct fleet;

struct fleet_handler {
	/* A node has acknowledged the current plan of this pod. */
	void (*applied)(void *ctx, const char *namespace, const char *pod);
	/* fleet_report(), fleet_addresses() or fleet_retirement() has something new. */
	void (*reported)(void *ctx, const char *node);
	/* fleet_order_report() has something new for this snapshot. */
	void (*order_reported)(void *ctx, const char *namespace, const char *snapshot);
	/* So has fleet_has_restored() or fleet_restore_refusal(), for this pod. */
	void (*restored)(void *ctx, const char *namespace, const char *pod);
	/* The pod's node has sent this `notice` message. */
	void (*noticed)(void *ctx, const char *namespace, const char *pod, const json_t *body);
	/* Likewise, a `stages` message. */
	void (*timed)(void *ctx, const char *namespace, const char *pod, const json_t *body);
	/* fleet_versions() has changed for this pod. */
	void (*described)(void *ctx, const char *namespace, const char *pod);
	/* fleet_serves() has changed for this pod's node. */
	void (*moved)(void *ctx, const char *namespace, const char *pod);
	/* Whether the pod's plan lacks a token that is about to come. */
	bool (*is_minting)(void *ctx, const char *namespace, const char *pod);
	/* A new reference to the "usage" of the pod's plan, which is not kept; or NULL. */
	json_t *(*usage)(void *ctx, const char *namespace, const char *pod);
	/* The node has a meter, and has been sent all its plans. */
	void (*metered)(void *ctx, const char *node);
	/* A new reference to the present view (view.h). */
	json_t *(*view)(void *ctx);
};

/* With the fleet as its context. A node that has joined is sent nothing until fleet_serve(). */
extern const struct link_handler fleet_link_handler;
/* A node that has plans may have tokens that still work, so ours are waited for, a few seconds. */
void fleet_serve(struct fleet *fleet, const char *name, bool has_plans);
bool fleet_serves(const struct fleet *fleet, const char *name);
bool fleet_is_linked(const struct fleet *fleet, const char *name);
/* The link to a node that has a meter and is being served, or NULL. */
struct channel *fleet_meter_channel(const struct fleet *fleet, const char *name);
/* Whether this replica has led for so short a time that a healthy node may not have found it. */
bool fleet_is_regrouping(const struct fleet *fleet);
/*
 * For a new leader. It forgets what was said by nodes that have been with another replica since.
 * Every plan must then be assigned again.
 */
void fleet_take_over(struct fleet *fleet);

struct fleet *fleet_new(unsigned intermediate_minutes, const struct fleet_handler *handler,
			void *ctx);
/* Free the link first. */
void fleet_free(struct fleet *fleet);

/*
 * Nodes are sent nothing until the first call, so make it only once every plan is assigned. Takes
 * the issuer.
 */
void fleet_set_issuer(struct fleet *fleet, struct issuer *issuer);
/* Each node gets a certificate under it, to show the gateway. */
void fleet_set_link_ca(struct fleet *fleet, const struct identity *ca);

/* While it is held, plans and orders wait: a node would take one that is missing for withdrawn. */
void fleet_hold(struct fleet *fleet, bool held);
/* Takes the body of the `cluster` message. Nodes wait for the first call of this too. */
void fleet_set_cluster(struct fleet *fleet, json_t *cluster);

/* Gives the plan a generation if it differs from the pod's last. Both are plan_compile()'s. */
int fleet_assign(struct fleet *fleet, const char *node, json_t *plan, json_t *findings);
/* For the audit trail. It is no part of the plan, so no claim waits for it. NULL says nothing. */
void fleet_note_claim(struct fleet *fleet, const char *uid, const json_t *claim);
void fleet_drop(struct fleet *fleet, const char *uid);

/* The pod's current plan, without its UID, name and generation. Or NULL. */
const json_t *fleet_plan(const struct fleet *fleet, const char *uid);
/* Whether the pod has a plan, and its node has acknowledged that one. */
bool fleet_is_applied(const struct fleet *fleet, const char *uid);
/* Of all plans that are not yet applied. It counts from when this replica began to lead. */
struct fleet_lag {
	size_t count;
	int64_t oldest_ms;
};
struct fleet_lag fleet_lag(const struct fleet *fleet);
/* The annotations for what its node last said that the pod runs on, or NULL. */
json_t *fleet_versions(const struct fleet *fleet, const char *uid);
/* The findings of the pod's current plan, and of earlier ones that its node may still hold. */
json_t *fleet_findings(const struct fleet *fleet, const char *uid);
json_t *fleet_outdated_findings(const struct fleet *fleet, const char *uid);
/* What the pod's current plan found out about the policy, or NULL if that has no part in it. */
const json_t *fleet_finding(const struct fleet *fleet, const char *uid, const char *policy_id);
/* Whether the node has yet to apply a plan that the policy has a part in, or has lost it in. */
bool fleet_awaits(const struct fleet *fleet, const char *uid, const char *policy_id);
/* Whether the node may still hold a plan from before this replica led, which is not known. */
bool fleet_is_inherited(const struct fleet *fleet, const char *uid);
/* The same, but only for the seconds that a healthy node may take to find a new leader. */
bool fleet_is_expected(const struct fleet *fleet, const char *uid);

/* The node's last `status` message, or NULL. It outlasts the connection. */
const json_t *fleet_report(const struct fleet *fleet, const char *name);
/* The same for the array of its last `addresses` message. */
const json_t *fleet_addresses(const struct fleet *fleet, const char *name);
/* For when the Node is deleted. */
void fleet_forget_report(struct fleet *fleet, const char *name);

/* Asks a linked node to restore itself for an uninstall, or to take up its work again. */
void fleet_retire(struct fleet *fleet, const char *name, bool wanted);
/* Its last `retired` message on this connection, an empty object before that, or NULL unasked. */
const json_t *fleet_retirement(const struct fleet *fleet, const char *name);

/* In fleet_orders.c. docs/snapshot-protocols.md has the orders and reports. */

/* Takes the order. */
int fleet_order(struct fleet *fleet, const char *name, const char *id, json_t *order);
void fleet_withdraw_order(struct fleet *fleet, const char *name, const char *id);
/* The node's orders by id, or NULL. */
json_t *fleet_orders(const struct fleet *fleet, const char *name);
/* A namespace must leave as many orders free as it has, so that it cannot stop another's saves. */
bool fleet_takes_orders(const struct fleet *fleet, const char *name, const char *namespace);
/* Of the linked nodes that have a bucket and take orders, the one with the fewest; or NULL. */
const char *fleet_node_with_bucket(const struct fleet *fleet);
/* The node's last `snapshot` message on this connection, if it has that order; or NULL. */
const json_t *fleet_order_report(const struct fleet *fleet, const char *name, const char *id);
/* Whether the pod's own node has said that it runs that snapshot, or with NULL, any. */
bool fleet_has_restored(const struct fleet *fleet, const char *uid, const char *id);
/* Why the pod's own node last refused its restore, or NULL. */
const char *fleet_restore_refusal(const struct fleet *fleet, const char *uid);
