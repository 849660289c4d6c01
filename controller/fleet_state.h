/* What fleet.c, which keeps the plans, shares with fleet_link.c, which talks to the nodes. */
#pragma once

#include "controller/fleet.h"
#include "lib/loop.h"

#include <uthash.h>

struct assignment {
	struct node *node;
	json_t *plan; /* without what names the pod and its generation, so that most share one */
	json_t *name, *sandbox, *claim;
	json_int_t generation;
	bool sent, applied; /* the first, on this connection */
	bool ever_sent;
	bool inherited; /* the node may still hold a plan from another replica */
	json_t *findings;
	json_t *outdated; /* the findings of the plans replaced since it was last applied */
	json_t *refusal;  /* why its node last refused its restore */
	json_t *versions; /* as annotations; most pods share them */
	struct assignment *prev, *next;
	struct assignment *prev_unsent, *next_unsent;
	UT_hash_handle hh;
	char uid[];
};

/* Exists while it has a connection, a plan, an order or a report. */
struct node {
	struct fleet *fleet;
	struct assignment *assignments, *unsent;
	json_t *report, *addresses;
	json_t *retirement;		/* as fleet_retirement() */
	json_t *orders, *order_reports; /* by a snapshot's id; NULL until there is one */
	json_t *restored;		/* such an id, by a pod's UID */
	size_t early_bytes;		/* of such messages as came before their order or plan */
	struct peer *peer;
	struct timer *send, *renew;
	bool served, has_authority, has_cluster, has_orders, synced;
	bool has_meter;
	int64_t patient_ms; /* until then, it keeps its own plan while ours lacks a token */
	UT_hash_handle hh;
	char name[];
};

struct fleet {
	const struct fleet_handler *handler;
	void *ctx;
	struct node *nodes;
	struct assignment *assignments;
	struct issuer *issuer;
	struct identity link_ca;
	json_t *cluster;
	int64_t intermediate_s;
	json_int_t last_generation;
	int64_t regrouped_ms;
	bool held;
};

struct node *fleet_find_node(const struct fleet *fleet, const char *name);
struct node *fleet_need_node(struct fleet *fleet, const char *name);
/* Frees the node if nothing is left of it. */
void fleet_release_node(struct node *node);
void fleet_send_claim(const struct assignment *assignment);
struct assignment *fleet_find_assignment(const struct fleet *fleet, const char *uid);
/* That of the pod which a message names by `uid`, if it is on the node that sent it. */
struct assignment *fleet_own_pod(const struct node *node, const json_t *body);

/* The callbacks of a node's two timers. */
void fleet_catch_up(void *ctx);
void fleet_renew(void *ctx);
/* Keeps the node's list of unsent plans in step. */
void fleet_set_sent(struct assignment *assignment, bool sent);
void fleet_send_drop(struct node *node, const char *uid);

/* The body of a `snapshots` message. It drops the reports that have no order. */
json_t *fleet_orders_message(struct node *node);
/* Returns whether it knows the type. */
bool fleet_take_snapshot_message(struct node *node, const char *type, json_t *body);
/* A node repeats its reports on each connection. */
void fleet_forget_connection(struct node *node);
