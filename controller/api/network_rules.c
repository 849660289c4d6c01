/*
 * A NetworkPolicy knows no names, so a rule with hosts opens its ports at every public address. It
 * has no denies either. The proxy decides the rest.
 */
#include "controller/api/network_rules.h"

#include "controller/egress/ceiling.h"
#include "controller/egress/cluster_policy.h"
#include "controller/egress/policy.h"
#include "controller/egress/rule.h"
#include "lib/kube/object.h"
#include "lib/names.h"
#include "lib/text.h"

#define CANONICAL (JSON_COMPACT | JSON_SORT_KEYS)

static const char *const protocols[] = { "TCP", "UDP" }; /* as RULE_PORT_KEYS */

void network_rules_done(struct network_rules *rules)
{
	json_decref(rules->by_text);
	json_decref(rules->seen);
}

json_t *network_public_peers(void)
{
	return json_pack("[{s{ss s[ssss]}} {s{ss s[ss]}}]", "ipBlock", "cidr", "0.0.0.0/0",
			 "except", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
			 "169.254.0.0/16", "ipBlock", "cidr", "::/0", "except", "fc00::/7",
			 "fe80::/10");
}

json_t *network_pod_peer(const char *namespace, json_t *labels)
{
	return json_pack("{s{s{ss}} s{so}}", "namespaceSelector", "matchLabels",
			 "kubernetes.io/metadata.name", namespace, "podSelector", "matchLabels",
			 labels);
}

/* Takes the peers and the ports. With an empty list of either, a rule would admit everything. */
static int add(struct network_rules *rules, const char *side, json_t *peers, json_t *ports)
{
	auto_json json_t *rule = json_pack("{so so}", side, peers, "ports", ports);
	auto_free char *text = json_dumps(rule, CANONICAL);

	if (!rules->by_text)
		rules->by_text = json_object();
	if (!text)
		return -ENOMEM;
	if (!json_array_size(peers) || !json_array_size(ports) || json_at(rules->by_text, text))
		return 0;
	rules->full |= rules->bytes + strlen(text) > NETWORK_RULES_MAX_BYTES;
	if (rules->full)
		return 0;
	rules->bytes += strlen(text);
	return json_object_set(rules->by_text, text, rule) < 0 ? -ENOMEM : 0;
}

static json_t *ports_of(const json_t *rule)
{
	auto_json json_t *ports = json_array();
	const json_t *range;
	size_t j;

	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
		json_array_foreach(json_at(rule, RULE_PORT_KEYS[i]), j, range) {
			json_int_t first = RULE_RANGE_FIRST(range), last = RULE_RANGE_LAST(range);

			if (json_array_append_new(
				    ports, json_pack("{ss sI so*}", "protocol", protocols[i],
						     "port", first, "endPort",
						     last > first ? json_integer(last) : NULL)) < 0)
				return NULL;
		}
	}
	return take_ptr(&ports);
}

static json_t *blocks_of(const json_t *ranges)
{
	auto_json json_t *peers = json_array();
	json_t *range;
	size_t i;

	json_array_foreach(ranges, i, range)
		if (json_array_append_new(peers, json_pack("{s{sO}}", "ipBlock", "cidr", range)) <
		    0)
			return NULL;
	return take_ptr(&peers);
}

/* Where its name leads is not known here, so then only the port is. */
static int add_corporate(struct network_rules *rules, const json_t *corporate)
{
	auto_json json_t *ranges = NULL;
	struct ip_addr address;

	if (ip_parse(json_text(corporate, "host"), &address) == 0)
		ranges = json_pack("[o]", rule_range_of(address));
	else
		ranges = json_pack("[ss]", "0.0.0.0/0", "::/0");
	return add(rules, "to", ranges ? blocks_of(ranges) : NULL,
		   json_pack("[{ss sI}]", "protocol", "TCP", "port", json_int(corporate, "port")));
}

/* A Service's port as the pods behind it see it, if the rule has that port. */
static int add_target_port(json_t *ports, const json_t *rule, const json_t *port)
{
	auto_json json_t *list = json_pack("[O]", port), *alone = json_object();
	const char *protocol = json_text(port, "protocol") ?: "TCP";
	bool narrowed = json_at(rule, "ports") || json_at(rule, "udpPorts");

	if (!list || !alone || rule_set_ports(alone, list) < 0)
		return -ENOMEM;
	if (json_object_size(alone) == 0 || (narrowed && !rule_ports_overlap(alone, rule)))
		return 0;
	return json_array_append_new(
		       ports, json_pack("{ss sO}", "protocol", protocol, "port",
					json_at(port, "targetPort") ?: json_at(port, "port"))) < 0
		       ? -ENOMEM
		       : 0;
}

static json_t *target_ports_of(const json_t *rule, const json_t *service)
{
	bool headless = json_array_size(json_at(service, "reach", "addresses")) == 0;
	auto_json json_t *ports = headless ? ports_of(rule) : json_array();
	const json_t *port;
	size_t i;

	if (json_array_size(ports))
		return take_ptr(&ports);
	json_array_foreach(json_at(service, "spec", "ports"), i, port)
		if (add_target_port(ports, rule, port) < 0)
			return NULL;
	return take_ptr(&ports);
}

static int add_slice(struct network_rules *rules, const json_t *slice, const json_t *ports_from)
{
	auto_json json_t *ranges = json_array();
	struct ip_addr address;
	const json_t *text;
	size_t i;

	json_array_foreach(json_at(slice, "addresses"), i, text)
		if (ip_parse(json_string_value(text), &address) == 0 &&
		    ip_classify(address) != IP_CLOSED &&
		    json_array_append_new(ranges, rule_range_of(address)) < 0)
			return -ENOMEM;
	return add(rules, "to", blocks_of(ranges), ports_of(ports_from));
}

/* Most network plugins judge a connection after its cluster IP is translated, and some before. */
static int add_service(struct network_rules *rules, const struct world *world, const json_t *rule,
		       const json_t *reference)
{
	const char *namespace = json_text(reference, "namespace"),
		   *name = json_text(reference, "name");
	const json_t *service = json_at(world->services, namespace, name), *slice;
	const json_t *reach = json_at(service, "reach"), *addresses = json_at(reach, "addresses");
	json_t *selector = json_at(service, "spec", "selector");
	json_t *slices = json_at(world->slices, namespace, name);
	bool narrowed = json_at(rule, "ports") || json_at(rule, "udpPorts");
	int r;

	if (!reach || json_flag(reach, "external"))
		return 0;
	r = add(rules, "to", blocks_of(addresses), ports_of(narrowed ? rule : reach));
	if (r == 0 && json_object_size(selector))
		return add(rules, "to",
			   json_pack("[o]", network_pod_peer(namespace, json_incref(selector))),
			   target_ports_of(rule, service));
	json_object_foreach(slices, name, slice)
		if (r == 0 && !rules->full)
			r = add_slice(rules, slice,
				      narrowed && !json_array_size(addresses) ? rule : slice);
	return r;
}

static int translate(struct network_rules *rules, const struct network_scene *scene,
		     const json_t *rule)
{
	const json_t *service;
	size_t i;
	int r;

	json_array_foreach(json_at(rule, "services"), i, service)
		if ((r = add_service(rules, scene->world, rule, service)) < 0)
			return r;
	if (json_at(rule, "services"))
		return 0;
	if (rule_targets(rule))
		return add(rules, "to", json_pack("[{sO}]", "podSelector", rule_targets(rule)),
			   ports_of(rule));
	if (json_at(rule, "hosts") &&
	    (r = add(rules, "to", network_public_peers(), ports_of(rule))) < 0)
		return r;
	r = add(rules, "to", blocks_of(json_at(rule, "cidrs") ?: json_at(rule, "privateCIDRs")),
		ports_of(rule));
	return r == 0 && scene->corporate ? add_corporate(rules, scene->corporate) : r;
}

/* The policies of 10,000 claims tend to differ only in what makes no difference here. */
static int translate_once(struct network_rules *rules, const struct network_scene *scene,
			  const json_t *rule)
{
	auto_json json_t *gist = json_pack("[O? O? O? O? O? O?]", json_at(rule, "cidrs"),
					   json_at(rule, "privateCIDRs"), json_at(rule, "services"),
					   json_at(rule, "sandboxes"), json_at(rule, "ports"),
					   json_at(rule, "udpPorts"));
	auto_free char *text = json_dumps(gist, JSON_COMPACT);

	if (!rules->seen)
		rules->seen = json_object();
	if (text && (rules->full || json_at(rules->seen, text)))
		return 0;
	if (json_object_set(rules->seen, text, json_true()) < 0)
		return -ENOMEM;
	return translate(rules, scene, rule);
}

/* Adds what the ceilings of `above`, from the nth on, leave of the rule's hosts or ranges. */
static int add_below(struct network_rules *rules, const struct network_scene *scene, json_t *rule,
		     size_t n)
{
	auto_json json_t *pieces = NULL;
	json_t *piece, *ceiling = NULL;
	size_t i;
	int r = 0;

	while (!ceiling && n < json_array_size(scene->above))
		ceiling = json_at(json_array_get(scene->above, n++), "compiled", "ceiling");
	if (!ceiling || (!json_at(rule, "hosts") && !json_at(rule, "cidrs")))
		return translate_once(rules, scene, rule);
	pieces = json_array();
	if (!pieces || ceiling_clip(rule, ceiling, pieces) < 0)
		return -ENOMEM;
	json_array_foreach(pieces, i, piece)
		if (r == 0 && !rules->full)
			r = add_below(rules, scene, piece, n);
	return r;
}

int network_rules_add_egress(struct network_rules *rules, const struct network_scene *scene,
			     const json_t *policy)
{
	size_t first = policy_is_cluster_wide(policy) ? json_array_size(scene->above) : 0, i;
	auto_json json_t *audit = NULL;
	json_t *rule;

	json_array_foreach(policy_rules(policy), i, rule)
		if (add_below(rules, scene, rule, first) < 0)
			return -ENOMEM;
	if (!json_flag(policy, "compiled", "audit") ||
	    cluster_policy_with(scene->above, "forbidsAudit"))
		return 0;
	audit = rule_audit_pair(policy_id(policy));
	json_array_foreach(audit, i, rule)
		if (add_below(rules, scene, rule, first) < 0)
			return -ENOMEM;
	return audit ? 0 : -ENOMEM;
}

/* No label says which claims a policy selects, but only a Sandbox has a claim. */
static json_t *sources_of(const json_t *policy)
{
	json_t *given = json_at(policy, "compiled", "spec", "podSelector");
	json_t *expressions = json_at(given, "matchExpressions");
	auto_json json_t *more = NULL;

	if (!policy_needs_claim(policy))
		return json_incref(given);
	more = json_pack("[{ss ss}]", "key", LABEL_SANDBOX_UID, "operator", "Exists");
	if (expressions && json_array_extend(more, expressions) < 0)
		return NULL;
	return json_pack("{sO* sO}", "matchLabels", json_at(given, "matchLabels"),
			 "matchExpressions", more);
}

int network_rules_add_ingress(struct network_rules *rules, const json_t *policy, const json_t *rule)
{
	return add(rules, "from", json_pack("[{so}]", "podSelector", sources_of(policy)),
		   ports_of(rule));
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int network_rules_append_to(const struct network_rules *rules, json_t *array)
{
	auto_free const char **texts = calloc(json_object_size(rules->by_text) + 1, sizeof(*texts));
	const json_t *rule;
	const char *text;
	size_t n = 0;

	if (!texts)
		return -ENOMEM;
	json_object_foreach(rules->by_text, text, rule)
		texts[n++] = text;
	qsort(texts, n, sizeof(*texts), by_text);
	for (size_t i = 0; i < n; i++)
		if (json_array_append(array, json_at(rules->by_text, texts[i])) < 0)
			return -ENOMEM;
	return 0;
}
