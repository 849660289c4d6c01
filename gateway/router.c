#include "gateway/router.h"

#include "gateway/admission.h"
#include "gateway/url.h"
#include "lib/text.h"

#define ID_SEGMENT "{id}"

static int serve_health(struct request *request, UNUSED struct error *err)
{
	request_reply(request, 204, NULL);
	return 0;
}

static const struct route own_routes[] = {
	{ "GET", "/healthz", NULL, serve_health, ROUTE_PUBLIC, DIALECT_REST },
	{ 0 },
};

static const struct route *const tables[] = { inside_routes, lifecycle_routes, preview_routes,
					      console_routes, own_routes };

static void set_id(char id[SANDBOX_ID_SIZE], struct span text)
{
	if (text_print(id, SANDBOX_ID_SIZE, "%.*s", SPAN_ARG(text)) < 0 || !sandbox_id_is_valid(id))
		*id = '\0';
}

/* ---- Hosts ---- */

static struct span without_dot(struct span name)
{
	return name.len && name.ptr[name.len - 1] == '.' ? SPAN(name.ptr, name.len - 1) : name;
}

bool router_read_host(const char *domain, struct span host, char id[SANDBOX_ID_SIZE],
		      unsigned *ret_port)
{
	struct span suffix = without_dot(SPAN(domain, strcspn(domain, ":"))), label, digits;
	uint64_t port = 0;

	host = without_dot(host);
	if (suffix.len == 0 || host.len <= suffix.len ||
	    !span_take(&host, host.len - suffix.len - 1, &label) || !http_take_prefix(&host, ".") ||
	    !http_same_letters(host, suffix))
		return false;
	*id = '\0';
	if (span_take_until(&label, '-', &digits) && text_to_uint(digits, UINT16_MAX, &port) == 0 &&
	    digits.ptr[0] != '0')
		set_id(id, label);
	*ret_port = *id ? port : 0;
	return true;
}

/* ---- Paths ---- */

struct match {
	struct span id, operand; /* with a NULL pointer if the pattern has none */
};

static struct span take_segment(struct span *in)
{
	struct span segment = { 0 };
	size_t len = 1;

	while (len < in->len && in->ptr[len] != '/')
		len++;
	span_take(in, len, &segment);
	return segment;
}

static bool matches(const char *pattern, struct span path, struct match *ret)
{
	struct span rest = span_from(pattern);
	struct match match = { 0 };

	while (rest.len > 0 && path.len > 0) {
		struct span wanted = take_segment(&rest), given = take_segment(&path);

		if (!http_take_prefix(&wanted, "/") || !http_take_prefix(&given, "/"))
			return false;
		if (given.len > 0 && span_equal(wanted, span_from(ID_SEGMENT)))
			match.id = given;
		else if (given.len > 0 && wanted.len > 0 && wanted.ptr[0] == '{')
			match.operand = given;
		else if (!span_equal(wanted, given))
			return false;
	}
	*ret = match;
	return rest.len == 0 && path.len == 0;
}

/* Balancers probe with HEAD. The other routes are calls, which do work for their answer. */
static bool takes_method(const struct route *route, const char *method)
{
	return text_equal(route->method, method) ||
	       (route->flags & ROUTE_PUBLIC && text_equal(method, "HEAD"));
}

static const struct route *find_route(const struct request *request, size_t n_tables,
				      struct match *ret)
{
	for (size_t i = 0; i < n_tables; i++)
		for (const struct route *route = tables[i]; route->method; route++)
			if (takes_method(route, request->method) &&
			    matches(route->pattern, request->head.path, ret))
				return route;
	return NULL;
}

/* ---- Serving ---- */

static int follow(struct request *request, const struct route *route, const struct match *match,
		  struct error *err)
{
	auto_json json_t *operand = match->operand.ptr ? url_decode(match->operand, false) : NULL;
	struct applicant applicant = { .route = route, .operand = operand };

	request->dialect = route->dialect;
	request->route = route->pattern;
	if (!request->query || (match->operand.ptr && !operand))
		return error_msg(err, EBADMSG, "the URL has a bad escape, or too many parameters");
	if (route->flags & ROUTE_PUBLIC) {
		request->operand = json_string_value(operand);
		return route->handler(request, err);
	}
	if (route->flags & ROUTE_INSIDE) {
		if (json_at(request->query, "signature"))
			return error_msg(err, ENOSYS, "Sunaba does not support signed file URLs");
		if (!*request->id)
			set_id(request->id, request_header(request, "e2b-sandbox-id"));
		applicant.token = request_header(request, "x-access-token");
		applicant.purpose = TOKEN_ACCESS;
	} else if (match->id.ptr) {
		set_id(request->id, match->id);
	}
	applicant.names_sandbox = route->flags & ROUTE_INSIDE || match->id.ptr;
	admission_start(request, &applicant);
	return 0;
}

static int dispatch(struct request *request, struct error *err)
{
	size_t n_tables = ARRAY_SIZE(tables);
	const struct route *route;
	char id[SANDBOX_ID_SIZE];
	struct match match;
	unsigned port;

	if (router_read_host(request->gateway->settings->preview_domain, request->head.host, id,
			     &port)) {
		if (port != SDK_PORT) {
			request->dialect = DIALECT_TEXT;
			request->route = ROUTE_PREVIEW;
			return preview_serve(request, *id ? id : NULL, port, err);
		}
		/* The console must not be served among the previews, whose sibling it would be. */
		n_tables = 1;
		memcpy(request->id, id, sizeof(id));
	}
	route = find_route(request, n_tables, &match);
	if (!route)
		return error_msg(err, ENOSYS, "Sunaba does not support %s %.200s", request->method,
				 request->path);
	return follow(request, route, &match, err);
}

void router_serve(struct request *request)
{
	struct error err;

	if (dispatch(request, &err) < 0)
		request_fail(request, &err);
}

void router_admit_traffic(struct request *request, const char *id, struct span token,
			  const struct route *route)
{
	char copy[SANDBOX_ID_SIZE];

	set_id(copy, span_from(id));
	memcpy(request->id, copy, sizeof(copy));
	/* With no token, admission would look among headers that are the guest's. */
	if (token.len == 0)
		request_refuse(request, EKEYREJECTED, "the traffic token is empty");
	else
		admission_start(request, &(struct applicant){ .route = route,
							      .names_sandbox = true,
							      .token = token,
							      .purpose = TOKEN_TRAFFIC });
}

void router_print(FILE *out)
{
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct route *route = tables[i]; route->method; route++) {
			const struct right *right = route->right;

			fprintf(out, "%s %s", route->method, route->pattern);
			if (right)
				fprintf(out, " %s %s%s%s", right->verb, right->resource->plural,
					right->subresource ? "/" : "", right->subresource ?: "");
			fputc('\n', out);
		}
	}
}
