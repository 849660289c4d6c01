/*
 * Takes a request to its handler. Before any handler runs, the router has found who calls, held
 * them to their rate, asked RBAC for the route's right and found the sandbox, so that no handler
 * can forget one of those. It asks again while the request stays open.
 */
#pragma once

#include "gateway/callers.h"
#include "gateway/request.h"

#include <stdio.h>

enum route_flags {
	/* Anyone may call it, and nothing is established. Only for what is the same for all. */
	ROUTE_PUBLIC = 1,
	/* The sandbox is named by E2b-Sandbox-Id or by the host, and its access token is accepted.
	 */
	ROUTE_INSIDE = 2,
	/* The body is read first, as JSON. Under DIALECT_CONNECT_STREAM it is in one envelope. */
	ROUTE_JSON = 4,
};

struct route {
	const char *method;
	/* A segment {id} names a sandbox. Any other in braces is the operand. */
	const char *pattern;
	/* Asked about the sandbox if there is one, and otherwise about the namespace. */
	const struct right *right;
	int (*handler)(struct request *request, struct error *err);
	unsigned flags;
	enum dialect dialect;
};

/* Each ends with an empty entry. Any other route gets a 501. */
extern const struct route lifecycle_routes[], inside_routes[], preview_routes[], console_routes[];
#include "lib/names.h"

/* Whether the host is under the preview domain. If it is not PORT-ID there, the id is empty. */
bool router_read_host(const char *domain, struct span host, char id[SANDBOX_ID_SIZE],
		      unsigned *ret_port);

/* The server's callback. */
void router_serve(struct request *request);
/* One line for each route: its method, its pattern and its right. */
void router_print(FILE *out);

/*
 * For a preview, whose host names the sandbox and whose headers are the guest's. It goes on as for
 * that route, with the credential that the traffic token stands for.
 */
void router_admit_traffic(struct request *request, const char *id, struct span token,
			  const struct route *route);

/*
 * The router gives it every request for a host under the preview domain, with nothing established,
 * unless the port is that of the SDKs' own calls. The id is valid, or NULL if the host has none.
 */
int preview_serve(struct request *request, const char *id, unsigned port, struct error *err);
