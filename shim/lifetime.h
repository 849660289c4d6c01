/* The plan's deadline, and the notices of it that the containers see. */
#pragma once

#include "lib/json.h"
#include "shim/guest.h"

struct lifetime;

/* Comes from the loop, when the VM must end. */
typedef void lifetime_fn(void *ctx, const struct error *why);

/* Each `terms` is the plan's `limits.lifetime`, or NULL. */

/* Fails, with the cause, if it is too late for the pod to start. */
int lifetime_check(const json_t *terms, struct error *err);

struct lifetime *lifetime_new(lifetime_fn *over, void *ctx);
void lifetime_free(struct lifetime *lifetime);
void lifetime_follow(struct lifetime *lifetime, json_t *terms);
/* From now on it keeps the notices in this guest. */
void lifetime_announce(struct lifetime *lifetime, struct guest *guest);
/* Before the announcement: the guest may have another pod's notices. */
void lifetime_inherit(struct lifetime *lifetime);
