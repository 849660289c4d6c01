#include "controller/egress/policy.h"

#include "controller/egress/rule.h"
#include "lib/egress.h"
#include "lib/kube/cache.h"
#include "lib/kube/value.h"
#include "lib/text.h"

#define CLUSTER_KIND "ClusterEgressPolicy"
/* Over an EgressPolicy's selectors, which are matched against every pod of its namespace. */
#define MAX_SELECTOR_SIZE 512

static const struct {
	const char *key, *field;
} lists[] = {
	[RULE_ALLOW] = { "allow", "allow" },
	[RULE_BASELINE] = { "allow", "allow" },
	[RULE_DENY] = { "deny", "deny" },
	[RULE_CEILING] = { "ceiling", "ceiling.allow" },
};

static int compile_rules(const json_t *policy, const json_t *items, enum rule_list list,
			 json_t *compiled, struct error *err)
{
	const char *field = lists[list].field;
	auto_json json_t *rules = json_array();
	const json_t *item;
	size_t i;
	int r;

	if (json_array_size(items) > RULE_MAX_PER_LIST)
		return error_msg(err, E2BIG, "%s: %zu rules, and the limit is %d", field,
				 json_array_size(items), RULE_MAX_PER_LIST);
	json_array_foreach(items, i, item) {
		auto_json json_t *rule = NULL;

		r = rule_compile(item, list, kube_namespace(policy), &rule, err);
		if (r < 0)
			return error_msg(err, r, "%s[%zu].%s", field, i, err->message);
		if (json_object_set_new(rule, "id",
					json_sprintf("%s:%s[%zu]", policy_id(policy), field, i)) <
			    0 ||
		    json_array_append(rules, rule) < 0)
			return error_oom(err);
		/* What a node would refuse even as a pod's only policy. */
		r = egress_check_counts(rules, err);
		if (r < 0)
			return error_wrap(err, r, "%s", field);
	}
	return json_object_set(compiled, lists[list].key, rules) < 0 ? error_oom(err) : 0;
}

static int compile_limit(const json_t *spec, const char *key, uint64_t max, json_t *compiled,
			 struct error *err)
{
	const json_t *given = json_at(spec, "limits", key);
	uint64_t value;

	if (!given)
		return 0;
	if (kube_quantity(given, 1, &value) < 0 || value < 1 || value > max)
		return error_msg(err, EINVAL, "limits.%s: must be from 1 to %ju", key,
				 (uintmax_t)max);
	return json_object_set_new(json_at(compiled, "limits"), key,
				   json_integer((json_int_t)value)) < 0
		       ? error_oom(err)
		       : 0;
}

static int compile_limits(const json_t *spec, json_t *compiled, struct error *err)
{
	const struct egress_limits max = EGRESS_HIGHEST_LIMITS;
	int r = compile_limit(spec, "connections", max.connections, compiled, err);

	if (r == 0)
		r = compile_limit(spec, "requestsPerSecond", max.requests_per_second, compiled,
				  err);
	if (r == 0)
		r = compile_limit(spec, "bytesPerSecond", max.bytes_per_second, compiled, err);
	return r;
}

/* Sets the flag if the field has the second of its two values. */
static int compile_choice(const json_t *spec, const char *key, const char *usual, const char *other,
			  const char *flag, json_t *compiled, struct error *err)
{
	const char *value = json_at(spec, key) ? json_text(spec, key) : usual;

	if (text_equal(value, usual))
		return 0;
	if (!text_equal(value, other))
		return error_msg(err, EINVAL, "%s: must be %s or %s", key, usual, other);
	return json_object_set(compiled, flag, json_true()) < 0 ? error_oom(err) : 0;
}

static int check_selector(const json_t *spec, const char *key, struct error *err)
{
	int r = kube_selector_check(json_at(spec, key), err);

	return r < 0 ? error_msg(err, r, "%s.%s", key, err->message) : 0;
}

static int weigh_selectors(const json_t *spec, json_t *compiled, struct error *err)
{
	size_t size = kube_selector_size(json_at(spec, "podSelector")) +
		      kube_selector_size(json_at(spec, "claimSelector")),
	       i;
	const json_t *rules = json_at(spec, "allow"), *rule;

	json_array_foreach(rules, i, rule) {
		size += kube_selector_size(json_at(rule, "sandboxes", "podSelector"));
		if (json_at(rule, "sandboxes") &&
		    json_object_set(compiled, "peers", json_true()) < 0)
			return error_oom(err);
	}
	if (size > MAX_SELECTOR_SIZE)
		return error_msg(err, E2BIG,
				 "podSelector: with the policy's other selectors it has %zu labels "
				 "and values, "
				 "and the limit is %d",
				 size, MAX_SELECTOR_SIZE);
	return 0;
}

/* What is left out selects everything, so nothing else may pass for left out. */
static int check_selection(const json_t *spec, struct error *err)
{
	const json_t *pods = json_at(spec, "podSelector"), *claims = json_at(spec, "claimSelector");
	const json_t *name = json_at(spec, "claimName");

	if (pods ? !json_is_object(pods) : !claims && !name)
		return error_msg(err, EINVAL,
				 "podSelector: is required, unless there is a claimSelector or a "
				 "claimName; {} selects every pod");
	if (claims && !json_is_object(claims))
		return error_msg(err, EINVAL, "claimSelector: must be a label selector");
	if (name && text_empty(json_string_value(name)))
		return error_msg(err, EINVAL, "claimName: must be the name of a SandboxClaim");
	return check_selector(spec, "claimSelector", err);
}

static int compile_namespaced(const json_t *policy, const json_t *spec, json_t *compiled,
			      struct error *err)
{
	int r = check_selection(spec, err);

	if (r == 0)
		r = compile_choice(spec, "mode", "Enforce", "Audit", "audit", compiled, err);
	if (r == 0)
		r = weigh_selectors(spec, compiled, err);
	if (r == 0 && json_flag(spec, "exclusive") &&
	    json_object_set(compiled, "exclusive", json_true()) < 0)
		return error_oom(err);
	if (r == 0 && json_at(spec, "deny"))
		r = compile_rules(policy, json_at(spec, "deny"), RULE_DENY, compiled, err);
	return r ?: compile_rules(policy, json_at(spec, "allow"), RULE_ALLOW, compiled, err);
}

static int compile_cluster(const json_t *policy, const json_t *spec, json_t *compiled,
			   struct error *err)
{
	int r;

	if (json_is_false(json_at(spec, "allowAuditMode")) &&
	    json_object_set(compiled, "forbidsAudit", json_true()) < 0)
		return error_oom(err);
	if ((r = check_selector(spec, "namespaceSelector", err)) < 0 ||
	    (r = compile_rules(policy, json_at(spec, "allow"), RULE_BASELINE, compiled, err)) < 0 ||
	    (r = compile_rules(policy, json_at(spec, "deny"), RULE_DENY, compiled, err)) < 0 ||
	    !json_at(spec, "ceiling"))
		return r;
	return compile_rules(policy, json_at(spec, "ceiling", "allow"), RULE_CEILING, compiled,
			     err);
}

/* The version is {generation, spec}. */
static int adopt(json_t *kept, json_t *version, struct error *err)
{
	json_t *spec = json_at(version, "spec");
	auto_json json_t *compiled = NULL;
	int r;

	if (!json_is_object(spec))
		return error_msg(err, EINVAL, "spec: is required");
	compiled = json_pack("{sO s{}}", "spec", spec, "limits");
	if (!compiled)
		return error_oom(err);
	r = check_selector(spec, "podSelector", err);
	if (r == 0)
		r = compile_choice(spec, "inspection", "AsNeeded", "Always", "inspectAll", compiled,
				   err);
	if (r == 0)
		r = compile_limits(spec, compiled, err);
	if (r == 0)
		r = policy_is_cluster_wide(kept) ? compile_cluster(kept, spec, compiled, err)
						 : compile_namespaced(kept, spec, compiled, err);
	if (r < 0)
		return error_msg(err, r, "spec.%s", err->message);
	if (json_object_set(kept, "compiled", compiled) < 0 ||
	    json_object_set(kept, "accepted", version) < 0)
		return error_oom(err);
	return 0;
}

static int trim(json_t *kept, const char *kind, const json_t *whole, const json_t *old)
{
	auto_json json_t *current =
		json_pack("{sI sO*}", "generation", json_int(whole, "metadata", "generation"),
			  "spec", json_at(whole, "spec"));
	json_t *fallback;
	struct error err;
	int r;

	if (!current || kube_keep(kept, whole, "metadata", "generation") < 0 ||
	    kube_keep(kept, whole, "status") < 0 ||
	    json_object_set_new(kept, "id", json_sprintf("%s/%s", kind, kube_name(kept))) < 0)
		return -ENOMEM;
	/* Most changes are our own writes of the status. */
	if (json_equal(current, json_at(old, "accepted")))
		return kube_keep(kept, old, "accepted") ?: kube_keep(kept, old, "compiled");
	r = adopt(kept, current, &err);
	if (r == 0 || r == -ENOMEM)
		return r;
	if (json_object_set_new(kept, "invalid", json_escaped(span_from(err.message))) < 0)
		return -ENOMEM;
	/* The status carries the last good version across a restart, but may lag behind memory. */
	fallback = old ? json_at(old, "accepted") : json_at(whole, "status", "accepted");
	return adopt(kept, fallback, &err) == -ENOMEM ? -ENOMEM : 0;
}

int policy_trim(json_t *kept, const json_t *whole, const json_t *old)
{
	return trim(kept, POLICY_KIND, whole, old);
}

static bool only_allows(const json_t *spec)
{
	return json_check_keys(spec, JSON_KEYS("namespaceSelector", "podSelector", "allow"),
			       NULL) == 0;
}

/* One that cannot be read selects everything. */
static json_t *selector_or_all(const json_t *spec, const char *key)
{
	return kube_selector_check(json_at(spec, key), NULL) == 0 ? json_at(spec, key) : NULL;
}

int policy_trim_cluster(json_t *kept, const json_t *whole, const json_t *old)
{
	const json_t *spec = json_at(whole, "spec");
	int r = trim(kept, CLUSTER_KIND, whole, old);
	json_t *compiled;

	if (r < 0 || json_at(kept, "compiled") || only_allows(spec))
		return r;
	compiled = json_pack("{sb s{sO* sO*}}", "blocks", true, "spec", "namespaceSelector",
			     selector_or_all(spec, "namespaceSelector"), "podSelector",
			     selector_or_all(spec, "podSelector"));
	return json_object_set_new(kept, "compiled", compiled) < 0 ? -ENOMEM : 0;
}

bool policy_is_cluster_wide(const json_t *policy)
{
	return text_after(policy_id(policy), CLUSTER_KIND);
}

static bool selects(const json_t *policy, const char *key, const json_t *object)
{
	const json_t *spec = json_at(policy, "compiled", "spec");

	return spec && !kube_is_deleting(policy) &&
	       kube_selector_matches(json_at(spec, key), json_at(object, "metadata", "labels"));
}

bool policy_selects_labels(const json_t *policy, const json_t *pod)
{
	return selects(policy, "podSelector", pod);
}

bool policy_needs_claim(const json_t *policy)
{
	const json_t *spec = json_at(policy, "compiled", "spec");

	return json_at(spec, "claimName") || json_at(spec, "claimSelector");
}

bool policy_selects(const json_t *policy, const json_t *pod, const json_t *claim)
{
	const char *name = json_text(policy, "compiled", "spec", "claimName");

	if (policy_needs_claim(policy) &&
	    (!claim || (name && !text_equal(name, kube_name(claim))) ||
	     !selects(policy, "claimSelector", claim)))
		return false;
	return policy_selects_labels(policy, pod);
}

bool policy_selects_namespace(const json_t *policy, const json_t *namespace)
{
	return selects(policy, "namespaceSelector", namespace);
}

bool policy_has_peers(const json_t *policy)
{
	return json_flag(policy, "compiled", "peers");
}

bool policy_targets(const json_t *policy, const json_t *pod)
{
	const json_t *rules = policy_has_peers(policy) ? policy_rules(policy) : NULL, *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (rule_contains(rule, "sandboxes", pod))
			return !kube_is_deleting(policy);
	return false;
}
