/*
 * Keeps the fleet's plans equal to what the caches say. A change marks pods (triggers.h), and they
 * are compiled when the loop next runs. That needs no write, so neither a revocation nor a new pod
 * waits for the API server.
 */
#pragma once

#include "controller/controller.h"
#include "controller/plan.h"

struct planner *planner_new(struct controller *controller);
void planner_free(struct planner *planner);

/* Compiles every plan before it returns. Marks before this are ignored. */
void planner_start(struct planner *planner);
/* Compiles the marked ones before it returns, unless the controller is damaged. */
void planner_flush(struct planner *planner);
/* The same for one pod, out of turn. */
void planner_flush_pod(struct planner *planner, const json_t *pod);

void planner_mark(struct planner *planner, const json_t *pod);
void planner_mark_namespace(struct planner *planner, const char *namespace);
void planner_mark_all(struct planner *planner);
bool planner_is_marked(const struct planner *planner, const json_t *pod);
/* Withdraws the pod's plan at once. */
void planner_drop(struct planner *planner, const json_t *pod);

/* Valid until the caches next change. */
struct world planner_world(const struct planner *planner, const char *namespace);
