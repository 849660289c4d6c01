/*
 * The Secret that the gateway mounts: a certificate under the link CA, which is renewed, and the
 * key that it seals tokens and links with, which never changes.
 */
#pragma once

#include "controller/controller.h"

#define SEAL_KEY_SIZE 32

/* Only for the leader. */
int gateway_identity_reconcile(struct controller *controller, struct kube_work *work,
			       const struct identity *ca);
/* Appends the key, so the buffer should be a secret one. Any replica has it. */
int gateway_seal_key(const struct controller *controller, struct buf *out, struct error *err);

/* When the Secret's `data` needs a new certificate, by the wall clock: 0 if it is of no use. */
int64_t gateway_identity_due_ms(const json_t *data, const struct identity *ca);
