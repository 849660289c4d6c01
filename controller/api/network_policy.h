/* A template's managed NetworkPolicy. The queue's keys are those of the templates. */
#pragma once

#include "controller/controller.h"

int network_policy_trim(json_t *kept, const json_t *whole, const json_t *old);
kube_reconcile_fn network_policy_reconcile;
observer_fn network_policy_observe;

/* For when what the policies of a namespace allow may have changed. "" stands for all. */
void network_policy_review(struct controller *controller, const char *namespace);
/* Files every template again (repair.h). */
void network_policy_repair(struct controller *controller);
/* For when the pod's plan has been compiled or withdrawn. */
void network_policy_on_plan(struct controller *controller, const json_t *pod);
