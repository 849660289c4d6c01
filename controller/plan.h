/* Compiles a pod's plan (docs/protocols.md). A pure function of cached objects. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Of a plan's rules as JSON, credentials included. */
#define PLAN_MAX_EGRESS_BYTES (1 << 20)

/*
 * `policies` and `secrets` hold those of the pod's namespace, by name. Returns the plan without its
 * generation, or NULL when out of memory. If the rules are over a limit the plan has none, and
 * *excess says which limit; otherwise its code is 0.
 */
json_t *plan_compile(const json_t *pod, const json_t *policies, const json_t *secrets,
		     struct error *excess);
