/* The status of each EgressPolicy: whether it is in force, and if not, why. */
#pragma once

#include "controller/controller.h"

int enforcement_reconcile(void *ctx, struct kube_work *work);

void enforcement_on_policy(struct controller *controller, const json_t *old, const json_t *new);
void enforcement_on_pod(struct controller *controller, const json_t *old, const json_t *new);
void enforcement_on_namespace(struct controller *controller, const char *namespace);
void enforcement_on_applied(void *ctx, const char *namespace, const char *pod);
