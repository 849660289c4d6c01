/* Carries out the controller's orders, reports on each, and gives shims their verdicts. */
#pragma once

#include "node/snapshot/peer.h"

/* All of this node's orders, by id. Fails only without memory, and can then be repeated. */
int orders_set(json_t *orders);
/* A new link has begun, on which nothing has been reported. */
void orders_linked(void);
/* The disk or the bucket's settings may have changed. */
void orders_recheck(void);
/* The shim has attached with a VM that is stopped for peer->held. */
void orders_judge(struct peer *peer);

bool orders_is_deleting(const char *id, const char *namespace);
/* By id, whether the collector may take the local copy. NULL until the orders have come. */
json_t *orders_for_collector(void);
