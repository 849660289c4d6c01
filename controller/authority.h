/*
 * The two CAs. Each lives in a Secret, which is created if it is missing and never changed. The
 * link CA signs the certificates that we, the nodes and the gateway check each other by; the egress
 * CA is the root that guests trust.
 */
#pragma once

#include "controller/controller.h"

int authority_trim(json_t *kept, const json_t *whole, const json_t *old);
void authority_on_change(void *ctx, const json_t *old, const json_t *new);
/* Runs on every replica, and writes only on the leader. */
int authority_reconcile(void *controller, struct kube_work *work);
/* For a new leader: does what the replica has left undone as a follower. */
void authority_take_over(struct controller *controller);

/* Takes a PEM text, which may be NULL, and gives it as a Secret holds it. */
json_t *authority_encode(json_t *pem);
