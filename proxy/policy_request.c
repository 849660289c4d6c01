/* The verdict on a request. */
#include "lib/http.h"
#include "lib/text.h"
#include "proxy/match.h"
#include "proxy/path.h"

/* One tenant can write both the patterns and the path, and other pods wait meanwhile. */
#define MAX_MATCHING_STEPS (1 << 20)
#define MAX_PATH_SHOWN 200

#define refuse(err, ...) error_msg(err, EACCES, __VA_ARGS__)
/* For "%.*s %.*s". */
#define REQUEST_ARG(request)                                                     \
	SPAN_ARG((request)->method),                                             \
		(int)((request)->path.len < MAX_PATH_SHOWN ? (request)->path.len \
							   : MAX_PATH_SHOWN),    \
		(const char *)(request)->path.ptr

/* The rules of one kind that have the request's host and port. */
struct candidates {
	const struct egress_rule *rules[EGRESS_MAX_RULES];
	size_t len;
};

static void gather(const struct egress *egress, const struct request *request, bool audit,
		   struct candidates *ret)
{
	const struct target target = { .name = request->host, .port = request->port };
	enum name_kind kind = match_name_kind(&(struct policy){ .egress = egress }, &target);

	ret->len = 0;
	for (size_t n = 0; n < egress->n_rules; n++) {
		const struct egress_rule *rule = &egress->rules[n];

		if (rule->audit == audit && egress_rule_has_port(rule, request->port) &&
		    rule_has_name(rule, request->host, kind))
			ret->rules[ret->len++] = rule;
	}
}

static uint64_t count_steps(const struct candidates *candidates, const struct request *request)
{
	uint64_t passes = 0;

	for (size_t n = 0; n < candidates->len; n++) {
		const struct egress_rule *rule = candidates->rules[n];

		for (size_t i = 0; i < rule->n_http; i++)
			for (size_t j = 0; j < rule->http[i].n_paths; j++)
				passes += path_passes(rule->http[i].paths[j]);
	}
	return passes * request->path.len;
}

uint64_t policy_request_steps(const struct egress *egress, const struct request *request)
{
	struct candidates candidates;

	gather(egress, request, false, &candidates);
	return count_steps(&candidates, request);
}

/* Refuses a request that could mean one thing to the rules and another to the server. */
static int check_meaning(const struct candidates *candidates, const struct request *request,
			 struct error *err)
{
	bool by_method = false, by_path = false;
	const char *ambiguity;

	for (size_t n = 0; n < candidates->len; n++) {
		const struct egress_rule *rule = candidates->rules[n];

		for (size_t i = 0; i < rule->n_http; i++) {
			by_method |= rule->http[i].n_methods > 0;
			by_path |= rule->http[i].n_paths > 0;
		}
	}
	if (by_method && request->overrides_method)
		return refuse(err, "the host %s has method rules, so a method override is refused",
			      request->host);
	if (by_path && request->overrides_path)
		return refuse(err, "the host %s has path rules, so a path override is refused",
			      request->host);
	if (by_path && count_steps(candidates, request) > MAX_MATCHING_STEPS)
		return refuse(err, "the path is too long to match against the rules of the host %s",
			      request->host);
	ambiguity = by_path ? path_ambiguity(request->path) : NULL;
	if (ambiguity)
		return refuse(err, "the host %s has path rules, so a path with %s is refused",
			      request->host, ambiguity);
	return 0;
}

static int check_denies(const struct egress *egress, const struct request *request,
			struct error *err)
{
	struct candidates denies;
	int r;

	denies.len = 0;
	for (size_t n = 0; n < egress->n_denies; n++) {
		const struct egress_rule *deny = &egress->denies[n];

		if (!egress_rule_has_port(deny, request->port) ||
		    !egress_rule_has_host(deny, request->host))
			continue;
		if (!deny->n_http)
			return deny_check(
				egress,
				&(struct target){ .name = request->host, .port = request->port },
				err);
		denies.rules[denies.len++] = deny;
	}
	r = check_meaning(&denies, request, err);
	for (size_t n = 0; r == 0 && n < denies.len; n++)
		if (deny_has_request(denies.rules[n], request->method, request->path))
			r = refuse(err, "%s denies %.*s %.*s on the host %s", denies.rules[n]->id,
				   REQUEST_ARG(request), request->host);
	return r;
}

static bool has_method(const struct http_rule *http, struct span method)
{
	bool head = span_equal(method, span_from("HEAD"));

	for (size_t i = 0; i < http->n_methods; i++)
		if (span_equal(method, span_from(http->methods[i])) ||
		    (head && text_equal(http->methods[i], "GET")))
			return true;
	return http->n_methods == 0;
}

static bool has_path(const struct http_rule *http, struct span path, enum path_reading reading)
{
	for (size_t i = 0; i < http->n_paths; i++)
		if (path_matches(http->paths[i], path, reading))
			return true;
	return http->n_paths == 0;
}

static bool admits(const struct egress_rule *rule, const struct request *request,
		   enum path_reading reading)
{
	for (size_t i = 0; i < rule->n_http; i++)
		if (has_method(&rule->http[i], request->method) &&
		    has_path(&rule->http[i], request->path, reading))
			return true;
	return rule->n_http == 0;
}

/*
 * Of the rules that admit the request, the one with the credential, or else the first. Returns
 * -ENOKEY where rules do allow the request, and its credential is what fails.
 */
static int select_rule(const struct candidates *candidates, const struct request *request,
		       enum path_reading reading, const struct egress_rule **ret, struct error *err)
{
	const struct egress_rule *chosen = NULL;

	for (size_t n = 0; n < candidates->len; n++) {
		const struct egress_rule *rule = candidates->rules[n];
		const struct credential *credential = &rule->credential;

		if ((chosen && !credential->name) || !admits(rule, request, reading))
			continue;
		if (credential->unavailable) {
			refuse(err, "the credential %s for the host %s is unavailable: %s",
			       credential->name, request->host, credential->unavailable);
			return -ENOKEY;
		}
		if (!chosen || !chosen->credential.name) {
			chosen = rule;
		} else if (!text_equal(credential->name, chosen->credential.name) ||
			   !credential_equal(credential, &chosen->credential)) {
			refuse(err,
			       "%s and %s give this request to the host %s different credentials, "
			       "so "
			       "neither is sent",
			       chosen->id, rule->id, request->host);
			return -ENOKEY;
		}
	}
	if (!chosen)
		return refuse(err, "no rule allows %.*s %.*s on the host %s", REQUEST_ARG(request),
			      request->host);
	*ret = chosen;
	return 0;
}

static int choose(const struct candidates *candidates, const struct request *request,
		  const struct egress_rule **ret, struct error *err)
{
	const struct egress_rule *other = NULL;
	int r = check_meaning(candidates, request, err);

	if (r == 0)
		r = select_rule(candidates, request, PATH_SLASH_IS_DATA, ret, err);
	if (r == 0 && path_has_encoded_slash(request->path) &&
	    (select_rule(candidates, request, PATH_SLASH_SEPARATES, &other, NULL) < 0 ||
	     other != *ret))
		return refuse(err, "the rules for the host %s depend on whether %%2F is a slash",
			      request->host);
	return r;
}

static int enforce(const struct egress *egress, const struct request *request,
		   struct permit *permit, struct error *err)
{
	const char *host = request->host;
	struct candidates candidates;
	int r;

	gather(egress, request, false, &candidates);
	if (candidates.len == 0) {
		policy_host(egress, host, request->port, err);
		return -EACCES;
	}
	if (!request->tls && request->port == POLICY_HTTPS_PORT)
		return refuse(err, "port %u of the host %s takes only TLS", request->port, host);
	r = choose(&candidates, request, &permit->rule, err);
	if (r != 0)
		return r;
	if (permit->rule->credential.name && !request->tls)
		return refuse(err, "the credential %s for the host %s is sent only over HTTPS",
			      permit->rule->credential.name, host);
	return 0;
}

int policy_request(const struct egress *egress, const struct request *request, struct permit *ret,
		   struct error *err)
{
	struct permit permit = { .guarded = match_credential(egress, request->host) };
	struct candidates audits;
	int r = check_denies(egress, request, err);

	if (r < 0)
		return r;
	/* The first opens a tunnel, and the others echo the request. */
	if (http_name_in(request->method, HTTP_NAMES("connect", "trace", "track")))
		return refuse(err, "%.*s is never allowed, on the host %s or any other",
			      SPAN_ARG(request->method), request->host);

	r = enforce(egress, request, &permit, err);
	if (r == -EACCES) {
		gather(egress, request, true, &audits);
		r = choose(&audits, request, &permit.rule, NULL);
	}
	if (r < 0)
		return -EACCES;
	*ret = permit;
	return 0;
}

static const struct egress_rule *find_at(const struct egress *egress, const struct request *request,
					 bool audit, struct ip_addr address)
{
	const struct egress_rule *rule = NULL;
	struct candidates candidates;
	size_t kept = 0;

	gather(egress, request, audit, &candidates);
	for (size_t n = 0; n < candidates.len; n++)
		if (rule_lists(candidates.rules[n], address))
			candidates.rules[kept++] = candidates.rules[n];
	candidates.len = kept;
	return choose(&candidates, request, &rule, NULL) == 0 ? rule : NULL;
}

int policy_request_at(const struct policy *policy, const struct request *request,
		      struct ip_addr address, struct permit *permit, struct error *err)
{
	const struct target target = { .address = address, .port = request->port };
	const struct egress_rule *rule;

	if (!ip_is_set(address) || rule_lists(permit->rule, address) ||
	    cluster_classify(policy->cluster, address) == IP_PUBLIC ||
	    match_address(policy, &target, REAL, NULL) ||
	    (!permit->rule->audit && find_at(policy->egress, request, false, address)))
		return 0;
	refuse(err, "no rule allows %.*s %.*s on the host %s at the private address %s",
	       REQUEST_ARG(request), request->host, IP_TEXT(address));
	rule = find_at(policy->egress, request, true, address)
		       ?: match_address(policy, &target, WITH_AUDIT, NULL);
	if (!rule || permit->rule->credential.name)
		return -EACCES;
	permit->rule = rule;
	return 0;
}
