/* Keeps each SandboxWarmPool filled with unused Sandboxes. */
#pragma once

#include "controller/controller.h"

int pool_trim(json_t *kept, const json_t *whole, const json_t *old);
kube_reconcile_fn pool_reconcile;
observer_fn pool_observe;
/* Creates or deletes one member. Its key is POOL/MEMBER. */
kube_reconcile_fn pool_reconcile_member;
/* Has every pool judge its members again, at its next turn (repair.h). */
void pools_repair(struct controller *controller);
void pools_free(struct controller *controller);

/* Whether a claim may have it: it is unused, whole, not quarantined, and not to be replaced. */
bool pool_offers(const struct controller *controller, const json_t *pool, const json_t *sandbox);
