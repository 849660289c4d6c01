/* Which plans and statuses a change in the caches affects, and the indexes that tell. */
#pragma once

#include "controller/controller.h"

struct triggers *triggers_new(struct controller *controller);
void triggers_free(struct triggers *triggers);

/* For the caches and the vault, with the controller as their context. */
void triggers_on_pod(void *ctx, const json_t *old, const json_t *new);
void triggers_on_policy(void *ctx, const json_t *old, const json_t *new);
void triggers_on_namespace(void *ctx, const json_t *old, const json_t *new);
void triggers_on_service(void *ctx, const json_t *old, const json_t *new);
void triggers_on_slice(void *ctx, const json_t *old, const json_t *new);
void triggers_on_credential(void *ctx, const char *namespace, const char *pod);
void triggers_on_secret(void *ctx, const char *namespace, const char *secret);

/* For when binding_claim() of the pod, or that claim's labels, may have changed. */
void triggers_on_claim(struct controller *controller, const json_t *pod, const json_t *old_claim);

/* Enters all that the caches hold in the indexes again (repair.h). */
void triggers_repair(struct controller *controller);

/* The fields of struct world with these names. */
const struct roster *triggers_roster(const struct triggers *triggers);
const json_t *triggers_slices(const struct triggers *triggers);
const json_t *triggers_departed(const struct triggers *triggers, const char *namespace);
