/* SandboxProfiles, and the operator's ceilings above them. */
#pragma once

#include "controller/controller.h"
#include "controller/profile/status.h"

kube_reconcile_fn profile_reconcile;
observer_fn profile_observe;

/* What the profiles and ceilings together say of a Sandbox's life. */
struct life_terms {
	int64_t expires_ms, warns_ms; /* on the wall clock, or 0 for never */
	char source[320];	      /* what sets the lifetime, such as "SandboxProfile/short" */
	bool replaces_failed, replaces_outdated;
	bool saves_on_suspend, saves_on_eviction, saves_before_expiry;
};

/* A change of these puts the Sandbox in its queue. */
struct life_terms profile_life_terms(const struct controller *controller, const json_t *sandbox);

/* Brings a pod's plan under the same terms. Any `restore` must be in it already. */
int profile_plan(const struct controller *controller, const json_t *pod, json_t *plan);
