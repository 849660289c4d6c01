/*
 * The two CAs. Each lives in a Secret, which is created if it is missing and never changed. The
 * link CA signs the certificate that nodes check us by; the egress CA is the root that guests
 * trust.
 */
#pragma once

#include "lib/kube/queue.h"

int authority_trim(json_t *kept, const json_t *whole, const json_t *old);
void authority_on_change(void *ctx, const json_t *old, const json_t *new);
int authority_reconcile(void *ctx, struct kube_work *work);
