/*
 * What kubelet does to a container on its own account: probes, hooks and stops. A pod that is away,
 * or about to be saved, is spared some of them. No I/O.
 */
#pragma once

#include "lib/json.h"
#include "lib/proto/kata_oci.pb-c.h"

enum errand {
	ERRAND_NONE, /* a user's command */
	ERRAND_PROBE,
	ERRAND_POST_START,
	ERRAND_PRE_STOP,
};

/* CRI does not say who asked for an exec. A probe or hook has neither input nor a terminal. */
bool errand_matches(const Grpc__Process *process, const json_t *arguments);
/* With `starting`, postStart is tried first. For a probe, *ret_probe is its entry in the plan. */
enum errand errand_of(const json_t *plan, const char *container, const Grpc__Process *process,
		      bool starting, json_t **ret_probe);

/* Whether a stop that has waited so long must go on waiting, for the pod to be saved first. */
bool errand_stop_must_wait(const json_t *plan, int64_t waited_ms);
