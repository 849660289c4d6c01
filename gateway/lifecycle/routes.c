#include "gateway/lifecycle/lifecycle.h"
#include "gateway/router.h"
#include "lib/kube/kinds.h"

/* A route's right covers what its handler shows or waits for. Each write is judged as it is made.
 */
static const struct right right_to_claim = { "create", &kube_claims, NULL };
static const struct right right_to_delete = { "delete", &kube_sandboxes, NULL };
static const struct right right_to_list_snapshots = { "list", &kube_snapshots, NULL };
static const struct right right_to_delete_snapshots = { "delete", &kube_snapshots, NULL };

/* It needs a route, or it would read as a sandbox that was not found. */
static int refuse_all_metrics(UNUSED struct request *request, struct error *err)
{
	return error_msg(err, ENOSYS,
			 "Sunaba does not support GET /sandboxes/metrics; ask for each sandbox's");
}

#define PLAIN(method, pattern, right, handler)                      \
	{                                                           \
		method, pattern, &(right), handler, 0, DIALECT_REST \
	}
#define WITH_BODY(method, pattern, right, handler)                           \
	{                                                                    \
		method, pattern, &(right), handler, ROUTE_JSON, DIALECT_REST \
	}

const struct route lifecycle_routes[] = {
	WITH_BODY("POST", "/v2/sandboxes", right_to_claim, serve_create),
	WITH_BODY("POST", "/sandboxes", right_to_claim, serve_old_create),
	PLAIN("GET", "/v2/sandboxes", right_to_list, serve_list),
	PLAIN("GET", "/sandboxes", right_to_list, serve_old_list),
	PLAIN("GET", "/sandboxes/metrics", right_to_list, refuse_all_metrics),
	PLAIN("GET", "/sandboxes/{id}", right_to_get, serve_info),
	PLAIN("DELETE", "/sandboxes/{id}", right_to_delete, serve_kill),
	WITH_BODY("POST", "/v2/sandboxes/{id}/connect", right_to_get, serve_connect),
	WITH_BODY("POST", "/sandboxes/{id}/connect", right_to_get, serve_connect),
	WITH_BODY("POST", "/sandboxes/{id}/resume", right_to_change, serve_resume),
	WITH_BODY("POST", "/sandboxes/{id}/pause", right_to_change, serve_pause),
	WITH_BODY("POST", "/sandboxes/{id}/timeout", right_to_change, serve_timeout),
	WITH_BODY("POST", "/sandboxes/{id}/refreshes", right_to_change, serve_refresh),
	WITH_BODY("PUT", "/sandboxes/{id}/network", right_to_change, serve_network),
	PLAIN("GET", "/sandboxes/{id}/metrics", right_to_exec, serve_metrics),
	WITH_BODY("POST", "/sandboxes/{id}/fork", right_to_get, serve_fork),
	WITH_BODY("POST", "/sandboxes/{id}/snapshots", right_to_get, serve_snapshot),
	PLAIN("GET", "/snapshots", right_to_list_snapshots, serve_snapshot_list),
	PLAIN("DELETE", "/templates/{name}", right_to_delete_snapshots, serve_snapshot_delete),
	{ 0 },
};
