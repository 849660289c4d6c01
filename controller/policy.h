/*
 * EgressPolicies, as the cache holds them. Beside metadata and status, a policy there has:
 *
 *   accepted  the generation and spec of its last valid version, if it ever had one
 *   rules     those compiled, in a plan's form, except that a credential is {secret, key, env}
 *   invalid   what is wrong with the current spec, if anything
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* With the name and the index. */
#define POLICY_RULE_ID "EgressPolicy/%s:allow[%zu]"

/* The message starts with the field that is wrong. */
int policy_compile(const char *name, const json_t *spec, json_t **ret_rules, struct error *err);
int policy_trim(json_t *kept, const json_t *whole, const json_t *old);

/* A policy that is being deleted selects nothing. The policy may be NULL. */
bool policy_selects(const json_t *policy, const json_t *pod);
bool policy_uses_secret(const json_t *policy, const char *secret);
