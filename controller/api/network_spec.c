/*
 * A policy counts if it may select the template's pods under some claim, whether or not there is
 * one. So the way is open before the claim comes, and the claim causes no write.
 */
#include "controller/api/network_spec.h"

#include "controller/api/claim_metadata.h"
#include "controller/api/network_rules.h"
#include "controller/api/sandbox_hash.h"
#include "controller/api/template.h"
#include "controller/egress/policy.h"
#include "controller/egress/rule.h"
#include "lib/kube/object.h"
#include "lib/names.h"
#include "lib/text.h"

static json_t *hash_label(const json_t *template)
{
	char hash[NAME_HASH_SIZE];

	sandbox_name_hash(kube_name(template), hash);
	return json_pack("{ss}", LABEL_TEMPLATE_REF_HASH, hash);
}

static json_t *pod_labels(const json_t *template)
{
	json_t *given = json_at(template, "spec", "podTemplate", "metadata", "labels");
	auto_json json_t *labels = hash_label(template);

	return json_is_object(given) && json_object_update_missing(labels, given) < 0
		       ? NULL
		       : take_ptr(&labels);
}

static bool is_up_to_claim(const struct network_view *view, const json_t *labels, const char *key)
{
	return !json_at(labels, key) && claim_may_set_label(key, view->label_domains);
}

static bool may_match(const struct network_view *view, const json_t *selector, const json_t *labels)
{
	json_t *wanted = json_at(selector, "matchLabels"), *value;
	const char *key;
	size_t i;

	json_object_foreach(wanted, key, value)
		if (!json_equal(value, json_at(labels, key)) && !is_up_to_claim(view, labels, key))
			return false;
	json_array_foreach(json_at(selector, "matchExpressions"), i, value)
		if (!kube_expression_matches(value, labels) &&
		    !is_up_to_claim(view, labels, json_text(value, "key")))
			return false;
	return true;
}

static bool may_select(const struct network_view *view, const json_t *policy, const json_t *labels)
{
	return policy_selects_namespace(policy, view->world->namespace) &&
	       (json_at(view->selecting, policy_id(policy)) ||
		may_match(view, json_at(policy, "compiled", "spec", "podSelector"), labels));
}

static bool may_lead(const struct network_view *view, const json_t *policy, const json_t *rule,
		     const json_t *labels)
{
	return rule_targets(rule) && !kube_is_deleting(policy) &&
	       (json_at(view->leading, json_text(rule, "id")) ||
		may_match(view, rule_targets(rule), labels));
}

static bool exists(UNUSED const json_t *policy, UNUSED const json_t *nothing)
{
	return true;
}

static bool binds_every_pod(const json_t *policy, const json_t *namespace)
{
	return policy_selects_namespace(policy, namespace) &&
	       kube_selector_size(json_at(policy, "compiled", "spec", "podSelector")) == 0;
}

/* In order of name, so that the same rules are left out each time if they do not all fit. */
static int gather(const struct network_view *view, struct network_rules *in,
		  struct network_rules *out)
{
	const struct world *world = view->world;
	auto_json json_t *above =
		kube_choose(world->cluster_policies, binds_every_pod, world->namespace);
	auto_json json_t *policies = kube_choose(world->cluster_policies, exists, NULL);
	auto_json json_t *own = kube_choose(world->policies, exists, NULL);
	auto_json json_t *labels = pod_labels(view->template);
	const struct network_scene scene = { world, above, view->corporate };
	const json_t *policy, *rule;
	size_t i, j;

	if (!above || !labels || json_array_extend(policies, own) < 0)
		return -ENOMEM;
	json_array_foreach(policies, i, policy) {
		if (may_select(view, policy, labels) &&
		    network_rules_add_egress(out, &scene, policy) < 0)
			return -ENOMEM;
		json_array_foreach(policy_rules(policy), j, rule)
			if (may_lead(view, policy, rule, labels) &&
			    network_rules_add_ingress(in, policy, rule) < 0)
				return -ENOMEM;
	}
	return 0;
}

static json_t *dns_ports(void)
{
	return json_pack("[{ss si} {ss si}]", "protocol", "UDP", "port", 53, "protocol", "TCP",
			 "port", 53);
}

/* Nothing else confines a pod of another class, so it gets upstream's rule and no more than DNS. */
static json_t *egress_of_other_class(void)
{
	return json_pack("[{so} {s[o] so}]", "to", network_public_peers(), "to",
			 network_pod_peer("kube-system", json_pack("{ss}", "k8s-app", "kube-dns")),
			 "ports", dns_ports());
}

static json_t *usual_ingress(void)
{
	return json_pack("[{s[o]}]", "from",
			 network_pod_peer("agent-sandbox-system",
					  json_pack("{ss}", "app", "sandbox-router")));
}

static json_t *copy_of(json_t *rules)
{
	return json_is_array(rules) ? json_copy(rules) : json_array();
}

/* A list that its author left empty denies, whatever the policies say. */
static int add_allowed(const struct network_view *view, json_t *ingress, json_t *egress)
{
	auto_network_rules struct network_rules in = { 0 }, out = { 0 };
	bool has_ingress = json_array_size(ingress);
	bool has_egress =
		json_array_size(egress) || !json_at(view->template, "spec", "networkPolicy");

	if (gather(view, &in, &out) < 0 ||
	    (has_ingress && network_rules_append_to(&in, ingress) < 0))
		return -ENOMEM;
	/* At any address, such as a node-local cache's: the proxy answers a guest's port 53 itself.
	 */
	if (has_egress &&
	    (json_array_append_new(egress, json_pack("{so}", "ports", dns_ports())) < 0 ||
	     network_rules_append_to(&out, egress) < 0))
		return -ENOMEM;
	return (has_ingress && in.full) || (has_egress && out.full);
}

static bool is_dropped(const char *key, const json_t *value)
{
	if (json_is_array(value))
		return json_array_size(value) == 0;
	return json_is_null(value) || (json_is_object(value) && !json_object_size(value) &&
				       text_equal(key, "matchLabels"));
}

/* The API server drops what is empty and fills in protocols. Unlike it, we would write for ever. */
static int normalize(json_t *value, const char *field)
{
	const char *key;
	json_t *part;
	void *next;
	size_t i;

	json_array_foreach(value, i, part)
		if (normalize(part, field) < 0)
			return -ENOMEM;
	json_object_foreach_safe(value, next, key, part)
		if (is_dropped(key, part))
			json_object_del(value, key);
		else if (normalize(part, key) < 0)
			return -ENOMEM;
	if (json_is_object(value) && text_equal(field, "ports") && !json_at(value, "protocol"))
		return json_object_set_new(value, "protocol", json_string("TCP")) < 0 ? -ENOMEM : 0;
	return 0;
}

static json_t *pod_selector(const struct network_view *view)
{
	if (json_array_size(view->strangers) == 0)
		return json_pack("{so}", "matchLabels", hash_label(view->template));
	return json_pack("{so s[{ss ss sO}]}", "matchLabels", hash_label(view->template),
			 "matchExpressions", "key", LABEL_SANDBOX_UID, "operator", "NotIn",
			 "values", view->strangers);
}

int network_spec(const struct network_view *view, json_t **ret)
{
	const json_t *own = json_at(view->template, "spec", "networkPolicy");
	auto_json json_t *sandbox = template_sandbox(view->template), *shared = NULL, *spec = NULL;
	const char *class = json_text(sandbox, "spec", "podTemplate", "spec", "runtimeClassName");
	bool ours = !view->unconfined && (text_empty(class) || text_equal(class, RUNTIME_CLASS));
	auto_json json_t *ingress = own ? copy_of(json_at(own, "ingress")) : usual_ingress();
	auto_json json_t *egress =
		own || ours ? copy_of(json_at(own, "egress")) : egress_of_other_class();
	int r = sandbox && ours ? add_allowed(view, ingress, egress) : 0;

	if (!sandbox || r < 0)
		return -ENOMEM;
	shared = json_pack("{so s[ss] sO sO}", "podSelector", pod_selector(view), "policyTypes",
			   "Ingress", "Egress", "ingress", ingress, "egress", egress);
	spec = json_deep_copy(shared);
	if (!spec || normalize(spec, "spec") < 0)
		return -ENOMEM;
	*ret = take_ptr(&spec);
	return r;
}
