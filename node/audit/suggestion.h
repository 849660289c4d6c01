/*
 * The rules that would have allowed what audit records show to be refused, or let through only by
 * Audit mode. It looks nothing up: a query for a refused name would itself be a leak.
 */
#pragma once

#include "lib/json.h"

#include <stdio.h>

struct suggestion;

struct suggestion *suggestion_new(void);
void suggestion_free(struct suggestion *suggestion);
DEFINE_CLEANUP(struct suggestion *, suggestion_free)

/* Ignores a record that no rule would change. Fails only for want of memory. */
int suggestion_add(struct suggestion *suggestion, const json_t *record);
/* Of allowed traffic, it has a use only for these. */
bool suggestion_is_answer(const json_t *record);
/* As the `allow` of an EgressPolicy, which may not hold all. NULL if out of memory. */
json_t *suggestion_rules(const struct suggestion *suggestion, bool *ret_incomplete);
/* The same in YAML. */
void suggestion_print(const struct suggestion *suggestion, FILE *out);
