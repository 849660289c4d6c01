/* Keeps our RuntimeClass in place. */
#pragma once

#include "lib/kube/queue.h"

int runtime_class_trim(json_t *kept, const json_t *whole, const json_t *old);
void runtime_class_on_change(void *ctx, const json_t *old, const json_t *new);
int runtime_class_reconcile(void *ctx, struct kube_work *work);
