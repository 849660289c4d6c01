/* A Sandbox's status, with upstream's conditions word for word: its SDKs and tests match them. */
#pragma once

#include "controller/api/sandbox_origin.h"
#include "controller/api/sandbox_save.h"

#define REASON_ERROR "ReconcilerError"
#define REASON_INVALID "InvalidConfiguration"
#define REASON_MULTIPLE_PODS "MultiplePods"

struct sandbox_view {
	const json_t *sandbox;
	const json_t *pod, *service; /* only if the Sandbox owns them */
	bool pod_taken;		     /* something else has the name */
	size_t n_pods;		     /* that it owns. Of several, none counts as its pod. */
	struct sandbox_life life;
	struct sandbox_saves saves;
	struct sandbox_origin origin;
	const char *error; /* what stands in the way, or NULL */
	bool bad_service;  /* it is that the Service can never be made */
};

json_t *sandbox_status(const struct sandbox_view *view, const char *cluster_domain, int64_t now_ms);

/* Whether its condition Ready reports an obstacle that time alone may not remove. */
bool sandbox_is_blocked(const json_t *sandbox);

/*
 * A pod that starts well goes through several states in a moment, and none is worth a write.
 * Returns for how long the new status may be held back in the hope of a better one, or 0.
 */
int64_t sandbox_status_patience_ms(const struct sandbox_view *view, const json_t *status,
				   int64_t now_ms);
