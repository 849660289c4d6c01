#include "controller/egress/rule.h"

#include "controller/egress/idna.h"
#include "controller/vault/credential.h"
#include "lib/egress.h"
#include "lib/kube/object.h"
#include "lib/port_ranges.h"
#include "lib/text.h"

/* Turns one item of a spec's list into the plan's form. */
typedef int item_fn(const json_t *item, json_t **ret, struct error *err);

static int give(json_t *value, json_t **ret, struct error *err)
{
	if (!value)
		return error_oom(err);
	*ret = value;
	return 0;
}

/* A list that is present but empty would allow more than its author is likely to mean. */
static int compile_list(const json_t *from, const char *key, item_fn *fn, json_t *to,
			struct error *err)
{
	const json_t *items = json_at(from, key), *item;
	size_t i;

	if (!items)
		return 0;
	if (json_array_size(items) == 0)
		return error_msg(err, EINVAL, "%s: must have an item, or be left out", key);
	if (json_object_set_new(to, key, json_array()) < 0)
		return error_oom(err);
	json_array_foreach(items, i, item) {
		json_t *compiled = NULL;
		int r = fn(item, &compiled, err);

		if (r < 0 && json_is_object(item))
			return error_msg(err, r, "%s[%zu].%s", key, i, err->message);
		if (r < 0)
			return error_wrap(err, r, "%s[%zu]", key, i);
		if (json_array_append_new(json_at(to, key), compiled) < 0)
			return error_oom(err);
	}
	return 0;
}

static const char *text_of(const json_t *item)
{
	return json_string_value(item) ?: "";
}

static int compile_host(const json_t *item, json_t **ret, struct error *err)
{
	char host[HOSTNAME_SIZE];
	int r = idna_parse_pattern(span_from(text_of(item)), host, err);

	return r < 0 ? r : give(json_string(host), ret, err);
}

static int compile_cidr(const json_t *item, json_t **ret, struct error *err)
{
	struct ip_range range;
	int r = ip_range_parse(text_of(item), &range, err);

	return r < 0 ? r : give(json_incref((json_t *)item), ret, err);
}

static int compile_method(const json_t *item, json_t **ret, struct error *err)
{
	int r = egress_check_method(text_of(item), err);

	return r < 0 ? r : give(json_incref((json_t *)item), ret, err);
}

static int compile_path(const json_t *item, json_t **ret, struct error *err)
{
	int r = egress_check_path(text_of(item), err);

	return r < 0 ? r : give(json_incref((json_t *)item), ret, err);
}

static int compile_port(const json_t *item, json_t **ret, struct error *err)
{
	json_int_t first = json_int(item, "port");
	json_int_t last = json_at(item, "endPort") ? json_int(item, "endPort") : first;
	const char *protocol = json_text(item, "protocol") ?: "TCP";

	if (first < 1 || first > UINT16_MAX)
		return error_msg(err, EINVAL, "port: must be from 1 to 65535");
	if (last < first || last > UINT16_MAX)
		return error_msg(err, EINVAL, "endPort: must be from port to 65535");
	if (!text_equal(protocol, "TCP") && !text_equal(protocol, "UDP"))
		return error_msg(err, EINVAL, "protocol: must be TCP or UDP");
	return give(json_incref((json_t *)item), ret, err);
}

static int compile_http(const json_t *item, json_t **ret, struct error *err)
{
	auto_json json_t *http = json_object();
	int r = json_is_object(item) ? compile_list(item, "methods", compile_method, http, err)
				     : error_msg(err, EINVAL, "must be an object");

	if (r == 0)
		r = compile_list(item, "paths", compile_path, http, err);
	return r < 0 ? r : give(take_ptr(&http), ret, err);
}

static int compile_service(const json_t *item, json_t **ret, struct error *err)
{
	if (!json_is_object(item))
		return error_msg(err, EINVAL, "must be an object, as in {name: db}");
	return give(json_pack("{ss* ss*}", "name", json_text(item, "name"), "namespace",
			      json_text(item, "namespace")),
		    ret, err);
}

static int place_services(json_t *rule, enum rule_list list, const char *home, struct error *err)
{
	json_t *service;
	size_t i;

	if (list == RULE_CEILING)
		return 0;
	json_array_foreach(json_at(rule, "services"), i, service) {
		const char *namespace = json_text(service, "namespace") ?: home;

		if (text_empty(json_text(service, "name")) || text_empty(namespace))
			return error_msg(
				err, EINVAL,
				"services[%zu]: write it as in {name: db, namespace: data}", i);
		if (json_object_update_new(service, json_pack("{ss sb}", "namespace", namespace,
							      "own", text_equal(namespace, home))) <
		    0)
			return error_oom(err);
	}
	return 0;
}

static int compile_sandboxes(json_t *sandboxes, json_t *rule, struct error *err)
{
	json_t *selector = json_at(sandboxes, "podSelector");
	int r;

	if (!selector)
		return error_msg(err, EINVAL, "sandboxes: needs a podSelector");
	r = kube_selector_check(selector, err);
	if (r < 0)
		return error_msg(err, r, "sandboxes.podSelector.%s", err->message);
	return json_object_set_new(rule, "sandboxes", json_pack("[O]", selector)) < 0
		       ? error_oom(err)
		       : 0;
}

static int compile_destinations(const json_t *spec, json_t *rule, struct error *err)
{
	if (json_at(spec, "sandboxes"))
		return compile_sandboxes(json_at(spec, "sandboxes"), rule, err);
	if (json_at(spec, "services"))
		return compile_list(spec, "services", compile_service, rule, err);
	if (json_at(spec, "cidrs"))
		return compile_list(spec, "cidrs", compile_cidr, rule, err);
	if (json_at(spec, "hosts"))
		return compile_list(spec, "hosts", compile_host, rule, err);
	if (!json_flag(spec, "anyPublicHost"))
		return error_msg(err, EINVAL, "anyPublicHost: write true, or leave it out");
	return json_object_set_new(rule, "hosts", json_pack("[s]", EGRESS_ANY_HOST)) < 0
		       ? error_oom(err)
		       : 0;
}

/* Puts them in order, and joins those that touch. */
static int set_ranges(json_t *rule, const char *key, const json_t *ranges)
{
	struct port_set set;

	if (port_ranges_parse(ranges, &set, NULL) < 0)
		return -EINVAL;
	return json_object_set_new(rule, key, port_ranges_format(&set)) < 0 ? -ENOMEM : 0;
}

static int set_protocol(json_t *rule, const char *key, const char *protocol, const json_t *ports)
{
	auto_json json_t *ranges = json_array();
	const json_t *item;
	size_t i;

	json_array_foreach(ports, i, item) {
		json_int_t first = json_int(item, "port"),
			   last = json_int(item, "endPort") ?: first;

		if (first >= 1 && first <= last && last <= UINT16_MAX &&
		    text_equal(json_text(item, "protocol") ?: "TCP", protocol) &&
		    json_array_append_new(ranges, json_pack("[II]", first, last)) < 0)
			return -ENOMEM;
	}
	return json_array_size(ranges) ? set_ranges(rule, key, ranges) : 0;
}

int rule_set_ports(json_t *rule, const json_t *ports)
{
	return set_protocol(rule, "ports", "TCP", ports)
		       ?: set_protocol(rule, "udpPorts", "UDP", ports);
}

static int set_all_ports(json_t *rule)
{
	json_t *all =
		json_pack("{s[[ii]] s[[ii]]}", "ports", 1, UINT16_MAX, "udpPorts", 1, UINT16_MAX);

	return json_object_update_new(rule, all) < 0 ? -ENOMEM : 0;
}

int rule_add_ports(json_t *rule, const json_t *from)
{
	for (size_t i = 0; i < ARRAY_SIZE(RULE_PORT_KEYS); i++) {
		const char *key = RULE_PORT_KEYS[i];
		auto_json json_t *both = json_at(from, key) ? json_copy(json_at(from, key)) : NULL;

		if (!json_at(from, key))
			continue;
		if (!both ||
		    (json_at(rule, key) && json_array_extend(both, json_at(rule, key)) < 0) ||
		    set_ranges(rule, key, both) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int set_default_ports(json_t *rule, enum rule_list list)
{
	bool services = json_at(rule, "services");
	int r;

	if (list == RULE_DENY || (list == RULE_CEILING && services)) {
		r = set_all_ports(rule);
		if (json_at(rule, "http"))
			json_object_del(rule, "udpPorts");
		return r;
	}
	return services ? 0
			: json_object_set_new(rule, "ports",
					      json_pack("[[ii][ii]]", 80, 80, 443, 443));
}

static int compile_ports(const json_t *spec, enum rule_list list, json_t *rule, struct error *err)
{
	auto_json json_t *checked = json_object();
	int r = compile_list(spec, "ports", compile_port, checked, err);

	if (r < 0)
		return r;
	r = json_at(spec, "ports") ? rule_set_ports(rule, json_at(checked, "ports"))
				   : set_default_ports(rule, list);
	if (r < 0)
		return error_oom(err);
	if (json_at(rule, "udpPorts") && (json_at(spec, "http") || json_at(spec, "credential")))
		return error_msg(
			err, EINVAL,
			"ports: http and credential go only with TCP ports; write a second "
			"rule for UDP");
	return 0;
}

static size_t count_of(const json_t *spec, const char *const *keys)
{
	size_t n = 0;

	for (; *keys; keys++)
		n += json_at(spec, *keys) != NULL;
	return n;
}

/* A field that this list does not know might have narrowed the rule. */
static int check_fields(const json_t *spec, enum rule_list list, struct error *err)
{
	const char *const *known[] = {
		[RULE_ALLOW] = JSON_KEYS("hosts", "anyPublicHost", "cidrs", "services", "sandboxes",
					 "privateCIDRs", "ports", "http", "credential"),
		[RULE_BASELINE] = JSON_KEYS("hosts", "anyPublicHost", "cidrs", "services",
					    "privateCIDRs", "ports", "http"),
		[RULE_DENY] = JSON_KEYS("hosts", "cidrs", "ports", "http"),
		[RULE_CEILING] = JSON_KEYS("hosts", "anyPublicHost", "cidrs", "services",
					   "sandboxes", "privateCIDRs", "ports"),
	};
	bool hosts = json_at(spec, "hosts"), any = json_at(spec, "anyPublicHost");
	bool services = json_at(spec, "services");
	int r = json_check_keys(spec, known[list], err);

	if (r < 0)
		return error_wrap(err, r, "*");
	if (count_of(spec, JSON_KEYS("hosts", "anyPublicHost", "cidrs", "services", "sandboxes")) !=
	    1)
		return error_msg(err, EINVAL,
				 "hosts: a rule has exactly one of hosts, anyPublicHost, cidrs, "
				 "services and sandboxes");
	if (json_at(spec, "credential") && !hosts && !services)
		return error_msg(err, EINVAL, "credential: needs hosts or services");
	if (json_at(spec, "http") && !hosts && !any && !services)
		return error_msg(err, EINVAL, "http: needs hosts, anyPublicHost or services");
	if (json_at(spec, "privateCIDRs") && !hosts && !(any && list == RULE_CEILING))
		return error_msg(err, EINVAL, "privateCIDRs: needs hosts");
	if (json_at(spec, "sandboxes") && !json_at(spec, "ports"))
		return error_msg(err, EINVAL, "ports: sandboxes needs some, as in [{port: 8080}]");
	return 0;
}

int rule_compile(const json_t *spec, enum rule_list list, const char *namespace, json_t **ret,
		 struct error *err)
{
	auto_json json_t *rule = json_object();
	json_t *credential;
	int r;

	if ((r = check_fields(spec, list, err)) < 0 ||
	    (r = compile_destinations(spec, rule, err)) < 0 ||
	    (r = place_services(rule, list, namespace, err)) < 0 ||
	    (r = compile_list(spec, "privateCIDRs", compile_cidr, rule, err)) < 0 ||
	    (r = compile_list(spec, "http", compile_http, rule, err)) < 0 ||
	    (r = compile_ports(spec, list, rule, err)) < 0)
		return r;
	if (json_at(spec, "credential")) {
		r = credential_compile(json_at(spec, "credential"), &credential, err);
		if (r < 0)
			return r;
		if (json_object_set_new(rule, "credential", credential) < 0)
			return error_oom(err);
	}
	return give(take_ptr(&rule), ret, err);
}

json_t *rule_audit_pair(const char *policy_id)
{
	auto_json json_t *rules =
		json_pack("[{s[s] s[ss]} {s[s]}]", "hosts", EGRESS_ANY_HOST, "privateCIDRs",
			  "0.0.0.0/0", "::/0", "cidrs", "0.0.0.0/0");
	json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (json_object_update_new(rule, json_pack("{ss+ sb}", "id", policy_id, ":mode",
							   "audit", true)) < 0 ||
		    set_all_ports(rule) < 0)
			return NULL;
	return take_ptr(&rules);
}

const char *rule_kind(const json_t *rule)
{
	if (json_at(rule, "hosts"))
		return "hosts";
	if (json_at(rule, "cidrs"))
		return "cidrs";
	return json_at(rule, "services") ? "services" : "sandboxes";
}

json_t *rule_targets(const json_t *rule)
{
	return json_array_get(json_at(rule, "sandboxes"), 0);
}

const char *rule_field(const json_t *rule)
{
	return strrchr(json_text(rule, "id"), ':') + 1;
}

static bool range_contains(const char *outer, const char *inner)
{
	struct ip_range big, small;

	return ip_range_parse(outer, &big, NULL) == 0 && ip_range_parse(inner, &small, NULL) == 0 &&
	       ip_range_has(big, small.first) && ip_range_has(big, small.last);
}

/* The outer one is a ceiling's, which may leave out either part. */
static bool service_contains(const json_t *outer, const json_t *inner)
{
	const char *name = json_text(outer, "name"), *namespace = json_text(outer, "namespace");

	return (!name || text_equal(name, json_text(inner, "name"))) &&
	       (namespace ? text_equal(namespace, json_text(inner, "namespace"))
			  : json_flag(inner, "own"));
}

bool rule_item_contains(const char *kind, const json_t *outer, const json_t *inner)
{
	if (text_equal(kind, "hosts"))
		return text_equal(text_of(outer), EGRESS_ANY_HOST) ||
		       hostname_covers(text_of(outer), text_of(inner));
	if (text_equal(kind, "services"))
		return service_contains(outer, inner);
	if (text_equal(kind, "sandboxes"))
		return kube_selector_matches(outer, json_at(inner, "metadata", "labels"));
	return range_contains(text_of(outer), text_of(inner));
}

bool rule_contains(const json_t *rule, const char *kind, const json_t *item)
{
	const json_t *items = json_at(rule, kind), *outer;
	size_t i;

	json_array_foreach(items, i, outer)
		if (rule_item_contains(kind, outer, item))
			return true;
	return false;
}

json_t *rule_range_of(struct ip_addr address)
{
	return json_sprintf("%s/%d", IP_TEXT(address), ip_is_v4(address) ? 32 : 128);
}

static bool ranges_overlap(const json_t *these, const json_t *those)
{
	size_t i = 0, j = 0;

	while (i < json_array_size(these) && j < json_array_size(those)) {
		const json_t *a = json_array_get(these, i), *b = json_array_get(those, j);

		if (RULE_RANGE_LAST(a) < RULE_RANGE_FIRST(b))
			i++;
		else if (RULE_RANGE_LAST(b) < RULE_RANGE_FIRST(a))
			j++;
		else
			return true;
	}
	return false;
}

bool rule_ports_overlap(const json_t *a, const json_t *b)
{
	return ranges_overlap(json_at(a, "ports"), json_at(b, "ports")) ||
	       ranges_overlap(json_at(a, "udpPorts"), json_at(b, "udpPorts"));
}
