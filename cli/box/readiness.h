/* Why a sandbox is not Ready, and whether waiting can help. No I/O. */
#pragma once

#include "lib/kube/object.h"

/*
 * Of a Sandbox or a claim: 1 if it is Ready, 0 if it may yet be, or an error. The last two leave
 * the reason in *why. -EAGAIN is a failure that the controller may get over in a moment.
 */
int readiness_outcome(const json_t *object, struct error *why);
/*
 * The same, but never 1, from its pod and an array of the pod's Events. Either may be NULL. If they
 * tell nothing, *why stays as it is.
 */
int readiness_of_pod(const json_t *pod, const json_t *events, struct error *why);
