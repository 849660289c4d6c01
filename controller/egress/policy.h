/*
 * EgressPolicies and ClusterEgressPolicies, as the caches hold them. Beside metadata and status, a
 * policy there has:
 *
 *   id        its kind and name, which its rules' ids begin with
 *   accepted  the generation and spec of its last valid version, if it ever had one
 *   compiled  {spec, allow, deny, ceiling, limits, audit, exclusive, forbidsAudit, inspectAll,
 *             peers} of that version, with rules as in rule.h
 *   invalid   what is wrong with the current spec, if anything
 *
 * A cluster policy that was never valid, and was meant to restrict, has `compiled.blocks` and a
 * `compiled.spec` that only selects.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define POLICY_KIND "EgressPolicy"

int policy_trim(json_t *kept, const json_t *whole, const json_t *old);
int policy_trim_cluster(json_t *kept, const json_t *whole, const json_t *old);

static inline const char *policy_id(const json_t *policy)
{
	return json_text(policy, "id");
}

static inline json_t *policy_rules(const json_t *policy)
{
	return json_at(policy, "compiled", "allow");
}

bool policy_is_cluster_wide(const json_t *policy);
/* Whether it selects only pods that have a claim. */
bool policy_needs_claim(const json_t *policy);

/* In these, a policy that is NULL or being deleted selects nothing. */

/* The claim is the pod's, or NULL. */
bool policy_selects(const json_t *policy, const json_t *pod, const json_t *claim);
/* By its podSelector alone. */
bool policy_selects_labels(const json_t *policy, const json_t *pod);
bool policy_selects_namespace(const json_t *policy, const json_t *namespace);
bool policy_has_peers(const json_t *policy);
/* Whether a `sandboxes` rule leads to the pod. */
bool policy_targets(const json_t *policy, const json_t *pod);
