/*
 * What a request can wait for. Each call is followed by one callback, from the loop, unless the
 * request ends first. A request may wait for several things at once.
 */
#pragma once

#include "gateway/request.h"
#include "lib/kube/kinds.h"

/* The answer lives for the callback. The failure has a code of lib/kube/client.h. */
typedef void step_fn(struct request *request, json_t *answer, const struct error *failure);

/*
 * Calls the API server with the caller's own token, in the request's namespace, so RBAC, quotas,
 * admission and the audit log all see the caller. Takes the body. The name and the suffix are as
 * for kube_path(), but a name that no object could have fails with ENOENT.
 */
int step_call(struct request *request, enum kube_verb verb, const struct kube_resource *resource,
	      const char *name, const char *suffix, json_t *body, step_fn *fn, struct error *err);

int step_after(struct request *request, uint64_t delay_ms, void (*fn)(struct request *request),
	       struct error *err);

/*
 * Waits until `holds`, which is asked at once and whenever the directory's view of the namespace
 * changes, and must not end the request. The failure is ETIMEDOUT.
 */
int step_until(struct request *request, bool (*holds)(struct request *request), uint64_t timeout_ms,
	       step_fn *fn, struct error *err);
