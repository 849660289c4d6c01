/* Pods, as the cache holds them. */
#pragma once

#include "lib/json.h"

/* Of a pod that is neither of our class nor a Sandbox's, only the identity and the addresses are
 * kept. */
int pod_trim(json_t *kept, const json_t *whole, const json_t *old);

bool pod_has_our_class(const json_t *pod);
bool pod_has_finished(const json_t *pod);
/* Its init containers are done, and the others have all been started. */
bool pod_is_running(const json_t *pod);
/* Of a pod that resumes. Its phase is Running also while its containers fail to start. */
bool pod_runs_or_has_succeeded(const json_t *pod);
/* Some container of it has run. */
bool pod_has_started(const json_t *pod);
/* It is being deleted by a drain, a taint or the scheduler, and not by its user. */
bool pod_is_evicted(const json_t *pod);
/* Of a pod of our class, as a new value (snapshot/fingerprint.h). NULL if out of memory. */
json_t *pod_fingerprint(const json_t *pod);
/* NULL until it is scheduled. */
const char *pod_node(const json_t *pod);
/* It has our class, is bound, and has not finished. A terminating pod still runs. */
bool pod_needs_plan(const json_t *pod);

/* An array of its own addresses, until it has finished: from then on, they may be another's. */
json_t *pod_addresses(const json_t *pod);
/* The IPv4 one of those, or NULL. */
const char *pod_address(const json_t *pod);
/* The same array, or its node's for a Sandbox's pod on the host's network. */
json_t *pod_reachable_at(const json_t *pod);

/* The name of the Sandbox that controls a pod, Service or PVC, or NULL. */
const char *owning_sandbox(const json_t *object);
