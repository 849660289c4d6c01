/* The shim's link to the node daemon, which may come and go while the pod runs. */
#pragma once

#include "lib/channel.h"
#include "shim/network.h"

struct node_link;

/* The body of a message with "plan", and the first time with "trust". May not free the link. */
typedef void node_plan_fn(void *ctx, const json_t *body);
/* hold keeps the directory from being collected; the callee may take it. May not free the link. */
typedef void node_fetch_fn(void *ctx, const char *directory, int *hold,
			   const struct error *failure);

/* Offers the network to the node, and again to each of its successors. Borrows both arguments. */
struct node_link *node_link_new(const char *uid, const struct network *network, node_plan_fn *fn,
				void *ctx);
void node_link_free(struct node_link *link);

/* Why no plan has come. */
const char *node_link_trouble(const struct node_link *link);

/*
 * Asks for a "template" or an "image", again after each restart of the node, until there is an
 * answer. Takes the reference to the body, and the descriptor, which may be negative.
 */
int node_link_fetch(struct node_link *link, const char *type, json_t *body, int fd,
		    node_fetch_fn *fn, void *ctx, struct error *err);
void node_link_cancel(struct node_link *link, const void *ctx);
