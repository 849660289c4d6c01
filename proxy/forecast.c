/*
 * It follows a well-behaved client through question.c, sniff.c, relay.c and exchange.c. Where the
 * name's address is not given, the name gets an invented one, as a host with only IPv6 does, and
 * the policy then judges it by name alone.
 */
#include "proxy/forecast.h"

#include "lib/clock.h"
#include "lib/text.h"
#include "proxy/forecast_url.h"
#include "proxy/guard.h"
#include "proxy/keys.h"
#include "proxy/match.h"

struct trial {
	struct policy policy;
	struct forecast_url url;
	struct pins pins;
	struct target target; /* its address is the upstream's, or unset */
	uint32_t dialled;     /* what the guest would connect to */

	bool resolves, inspected;
	const char *credential;
	struct error why; /* as in policy.h */
};

static bool is_http(const struct trial *trial)
{
	return trial->url.traffic == TRAFFIC_HTTPS || trial->url.traffic == TRAFFIC_HTTP;
}

/* ---- The name ---- */

static bool try_service(struct trial *trial, const char *namespace, const char *domain)
{
	const struct egress_rule *rule;
	char full[HOSTNAME_SIZE];

	if (text_print(full, sizeof(full), "%s.%s%s%s", trial->url.name, namespace,
		       *namespace ? "." : "", domain) < 0 ||
	    !search_completes(&trial->policy.cluster->search, trial->url.name, full))
		return false;
	rule = policy_lookup(&trial->policy, full, NULL);
	return rule_is_real(rule) && rule->only_listed &&
	       text_print(trial->url.name, HOSTNAME_SIZE, "%s", full) == 0;
}

/* The guest's resolver would find a Service under its search domains first. */
static void complete_name(struct trial *trial, const char *namespace)
{
	const struct search *search = &trial->policy.cluster->search;

	for (size_t i = 0; i < search->len; i++)
		if (try_service(trial, namespace, search->domains[i]) ||
		    try_service(trial, "", search->domains[i]))
			return;
}

static bool resolve(struct trial *trial)
{
	const struct policy *policy = &trial->policy;
	struct target *target = &trial->target;

	if (policy_is_peer_name(target->name)) {
		if (!policy_peer(policy, target->name, &trial->dialled, &trial->why))
			return false;
		target->address = ip_from_v4(trial->dialled);
		return true;
	}
	if (!policy_lookup(policy, target->name, &trial->why) ||
	    (ip_is_set(target->address) &&
	     !policy_upstream(policy, target->name, target->address, TARGET_ANY_PORT, &trial->why)))
		return false;
	trial->dialled = ip_is_v4(target->address) ? ip_to_v4(target->address)
						   : pins_invent(&trial->pins, target->name);
	return true;
}

/* The other names that the guest knows at a real address have a say too. */
static int pin(struct trial *trial)
{
	const struct pins *known = trial->policy.pins;
	const char *name = trial->target.name;

	trial->policy.pins = &trial->pins;
	for (size_t i = 0; i < known->len && ip_is_v4(trial->target.address); i++)
		if (known->items[i].address == trial->dialled &&
		    pins_add(&trial->pins, known->items[i].name, trial->dialled) < 0)
			return -ENOMEM;
	return name && !policy_is_peer_name(name) ? pins_add(&trial->pins, name, trial->dialled)
						  : 0;
}

/* ---- The connection ---- */

static bool may_dial(struct trial *trial, const char *name)
{
	const struct target *target = &trial->target;
	struct error refusal;

	if (!ip_is_set(target->address) ||
	    policy_upstream(&trial->policy, name, target->address, target->port, &refusal))
		return true;
	trial->why = refusal;
	return false;
}

static const struct egress_rule *inspect(struct trial *trial)
{
	const struct egress *egress = trial->policy.egress;
	struct request request = guard_describe(&trial->url.request);
	const struct credential *credential;
	struct permit permit;
	int presigned = 0;

	trial->inspected = true;
	request.host = trial->target.name;
	request.port = trial->target.port;
	request.tls = trial->url.traffic == TRAFFIC_HTTPS;
	if (policy_request(egress, &request, &permit, &trial->why) < 0)
		return NULL;
	credential = &permit.rule->credential;
	if (permit.guarded)
		presigned = keys_check(egress, request.host, credential, &trial->url.request,
				       &trial->why);
	if (presigned < 0)
		return NULL;
	if (!presigned && credential->expires_ms && credential->expires_ms <= clock_wall_ms()) {
		error_msg(&trial->why, EACCES, "the credential %s has expired and was not renewed",
			  credential->name);
		return NULL;
	}
	if (!may_dial(trial, request.host) ||
	    policy_request_at(&trial->policy, &request, trial->target.address, &permit,
			      &trial->why) < 0)
		return NULL;
	trial->credential = presigned ? NULL : credential->name;
	return permit.rule;
}

static const struct egress_rule *relay_raw(struct trial *trial, const struct admission *admission)
{
	struct target target = { admission->raw_name ?: trial->target.name,
				 ip_from_v4(trial->dialled), trial->target.port, false };

	if (admission->raw && !may_dial(trial, admission->raw_name))
		return NULL;
	if (admission->raw)
		return policy_relay(&trial->policy, admission->raw_name ? ROUTE_PIN : ROUTE_ADDRESS,
				    &target, &trial->why);
	if (target.name)
		error_msg(&trial->why, EACCES, "port %u of the host %s takes only TLS and HTTP",
			  target.port, target.name);
	else
		error_msg(&trial->why, EACCES,
			  "no rule allows port %u of the address %s, other than by a host's name",
			  target.port, IP_TEXT(target.address));
	return NULL;
}

static const struct egress_rule *judge_tcp(struct trial *trial)
{
	const struct target *target = &trial->target;
	struct admission admission;

	if (policy_admit(&trial->policy, trial->dialled, target->port, &admission, &trial->why) < 0)
		return NULL;
	if (!target->name || !is_http(trial) || (!admission.by_name && !admission.watched))
		return relay_raw(trial, &admission);

	switch (policy_treat(trial->policy.egress, &admission, target->name, target->port,
			     &trial->why)) {
	case TREAT_INSPECT:
		return inspect(trial);
	case TREAT_BY_NAME:
		return trial->url.traffic == TRAFFIC_HTTP
			       ? inspect(trial)
			       : policy_relay(&trial->policy, ROUTE_NAME, target, &trial->why);
	case TREAT_RAW:
		return relay_raw(trial, &admission);
	default:
		return NULL;
	}
}

static const struct egress_rule *judge_udp(struct trial *trial)
{
	char host[HOSTNAME_SIZE] = "";

	if (!ip_is_set(trial->target.address))
		return policy_relay(&trial->policy, ROUTE_NAME, &trial->target, &trial->why);
	return policy_flow(&trial->policy, trial->dialled, trial->target.port, host, &trial->why);
}

/* ---- The answer ---- */

static bool has_ranges(const struct egress_rule *rules, size_t n_rules, const struct target *target)
{
	for (size_t n = 0; n < n_rules; n++)
		if (rules[n].n_cidrs && !rules[n].audit && target_has_port(target, &rules[n]))
			return true;
	return false;
}

/* How an address that is not known could change the verdict, or NULL. */
static const char *dependence(const struct trial *trial, const struct egress_rule *rule)
{
	const struct egress *egress = trial->policy.egress;
	const struct target *target = &trial->target;

	if (!trial->resolves || ip_is_set(target->address))
		return NULL;
	if (!rule_is_real(rule) && has_ranges(egress->rules, egress->n_rules, target))
		return "a rule by address has this port, and may cover the address that the name "
		       "leads to";
	if (!rule)
		return NULL;
	if (rule->only_listed)
		return "the name must lead to an address that the rule lists";
	if (has_ranges(egress->denies, egress->n_denies, target))
		return "the name must lead to an address that no cluster policy denies, and that "
		       "is "
		       "public or in a rule's ranges";
	return "the name must lead to an address that is public or in a rule's ranges";
}

static void explain_permission(struct trial *trial)
{
	const struct http_request *request = &trial->url.request;
	const struct target *target = &trial->target;

	if (trial->inspected)
		error_msg(&trial->why, 0, "a rule allows %.*s %.*s on the host %s",
			  SPAN_ARG(request->method),
			  (int)(request->path.len < 128 ? request->path.len : 128),
			  (const char *)request->path.ptr, target->name);
	else
		error_msg(&trial->why, 0, "a rule allows %sport %u of the %s %s, unread",
			  target->udp ? "UDP " : "", target->port,
			  target->name ? "host" : "address",
			  target->name ?: IP_TEXT(target->address));
}

static json_t *conclude(struct trial *trial, const struct egress_rule *rule)
{
	const char *verdict = "deny";

	if (rule)
		verdict = rule->audit ? "audit" : "allow";
	if (rule_is_real(rule))
		explain_permission(trial);
	return json_pack("{ss so ss* ss* ss*}", "verdict", verdict, "reason",
			 json_escaped(span_from(trial->why.message)), "rule",
			 rule ? rule->id : deny_cited(trial->policy.egress, trial->why.message),
			 "credential", trial->credential, "depends", dependence(trial, rule));
}

static int read_question(struct trial *trial, const json_t *question, struct error *err)
{
	const char *url = json_text(question, "url"), *address = json_text(question, "address");
	struct target *target = &trial->target;
	int r = forecast_url_parse(span_from(url ?: ""),
				   span_from(json_text(question, "method") ?: "GET"), &trial->url,
				   err);

	if (r < 0)
		return r;
	*target = (struct target){ *trial->url.name ? trial->url.name : NULL, trial->url.address,
				   trial->url.port, trial->url.traffic == TRAFFIC_UDP };
	if (address && !target->name)
		return error_msg(err, EINVAL, "the URL has an address already");
	if (address && (ip_parse(address, &target->address) < 0 || !ip_is_set(target->address)))
		return error_msg(err, EINVAL, "the address is not an IP address");
	if (target->name)
		complete_name(trial, json_text(question, "namespace") ?: "");
	else
		trial->dialled = ip_to_v4(target->address);
	return 0;
}

static void trial_done(struct trial *trial)
{
	pins_done(&trial->pins);
}

int forecast(const struct policy *policy, const json_t *question, json_t **ret, struct error *err)
{
	__attribute__((cleanup(trial_done))) struct trial trial = { .policy = *policy };
	const struct egress_rule *rule = NULL;
	json_t *answer;
	int r = read_question(&trial, question, err);

	if (r < 0)
		return r;
	trial.resolves = !trial.target.name || resolve(&trial);
	if (trial.resolves && pin(&trial) < 0)
		return error_oom(err);
	if (trial.resolves)
		rule = trial.target.udp ? judge_udp(&trial) : judge_tcp(&trial);
	answer = conclude(&trial, rule);
	if (!answer)
		return error_oom(err);
	*ret = answer;
	return 0;
}
