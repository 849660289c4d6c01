/*
 * Keeps the fleet's plans equal to what the caches say. It works inside their callbacks and needs
 * no write, so neither a revocation nor a new pod waits in a queue.
 */
#pragma once

#include "controller/controller.h"

/* Compiles every plan. Changes before this are ignored. */
void planner_start(struct controller *controller);
/* On failure the pod has no plan, and QUEUE_PODS has it for another try. */
int planner_update(struct controller *controller, const json_t *pod);

void planner_on_pod(struct controller *controller, const json_t *old, const json_t *new);
void planner_on_policy(struct controller *controller, const json_t *old, const json_t *new);
void planner_on_secret(void *ctx, const json_t *old, const json_t *new);
