/*
 * Tells the nodes' meters what they cannot see: a pod's new labels, and what takes storage without
 * a pod. The latter goes to one node alone, the bookkeeper, which is the oldest. Every replica
 * picks the same and tells it the same, so it does not matter which one leads.
 */
#pragma once

#include "controller/controller.h"

struct accounts *accounts_new(struct controller *controller);
void accounts_free(struct accounts *accounts);

observer_fn accounts_observe;
/* Tells the nodes everything again (repair.h). */
void accounts_repair(struct accounts *accounts);

/* For the fleet's handler, with the controller as their context. */
json_t *accounts_usage_of(void *ctx, const char *namespace, const char *pod);
void accounts_on_metered(void *ctx, const char *node);
