/* Shows what each node reports: on the Node, and for emulation also on its pods. */
#pragma once

#include "controller/controller.h"

int nodes_trim(json_t *kept, const json_t *whole, const json_t *old);
/* Whether it has any of our labels, or our condition. */
bool nodes_is_marked(const json_t *node);
int nodes_reconcile(void *ctx, struct kube_work *work);
int nodes_reconcile_pod(void *ctx, struct kube_work *work);
/* Where every node emulates, marks a pod that is about to be made, which spares its start a write.
 */
int nodes_mark_new_pod(const struct controller *controller, json_t *pod);

void nodes_on_change(void *ctx, const json_t *old, const json_t *new);
void nodes_on_report(void *ctx, const char *node);
/* Makes an Event of it. */
void nodes_on_notice(void *ctx, const char *namespace, const char *name, const json_t *body);
/* The pod may be NULL. */
void nodes_on_pod(struct controller *controller, const json_t *pod);
