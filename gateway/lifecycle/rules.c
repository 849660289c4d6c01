#include "gateway/lifecycle/rules.h"

#include "lib/fork.h"
#include "lib/kube/object.h"
#include "lib/names.h"
#include "lib/text.h"

#define EVERYWHERE "0.0.0.0/0"

bool rules_are_empty(const json_t *rules)
{
	return !json_flag(rules, "spec", "exclusive") &&
	       !json_array_size(json_at(rules, "spec", "allow")) &&
	       !json_array_size(json_at(rules, "spec", "deny"));
}

bool rules_have_secret(const json_t *rules)
{
	return json_object_size(json_at(rules, "data")) > 0;
}

/* By UID, so that a later Sandbox of the same name finds nothing of an earlier one's. */
void rules_policy_name(const json_t *sandbox, char out[RULES_NAME_SIZE])
{
	text_print(out, RULES_NAME_SIZE, SDK_POLICY_PREFIX "%s", kube_uid(sandbox));
}

static json_t *owned_by(const json_t *sandbox)
{
	return json_pack("[{ss ss ss ss}]", "apiVersion", SANDBOX_API, "kind", "Sandbox", "name",
			 kube_name(sandbox), "uid", kube_uid(sandbox));
}

/* Each version of the rules has a Secret of its own, so no value ever meets another's hosts. */
json_t *rules_secret_manifest(const json_t *rules, const json_t *sandbox)
{
	char name[RULES_NAME_SIZE];

	rules_policy_name(sandbox, name);
	return json_pack("{ss ss s{ss+ so s{ss} s{sO}} sb sO}", "apiVersion", "v1", "kind",
			 "Secret", "metadata", "generateName", name, "-", "ownerReferences",
			 owned_by(sandbox), "labels", LABEL_CREDENTIAL, "true", "annotations",
			 ANNOTATION_HOSTS, json_at(rules, "hosts"), "immutable", true, "data",
			 json_at(rules, "data"));
}

static int rename_secret(json_t *spec, const char *from, const char *to)
{
	json_t *rule, *header;
	size_t i, j;

	json_array_foreach(json_at(spec, "allow"), i, rule)
		json_array_foreach(json_at(rule, "credential", "headers"), j, header)
			if (text_equal(json_text(header, "secretKeyRef", "name"), from) &&
			    json_object_set_new(json_at(header, "secretKeyRef"), "name",
						json_string(to)) < 0)
				return -ENOMEM;
	return 0;
}

json_t *rules_policy_manifest(const json_t *rules, const json_t *sandbox, const char *secret)
{
	auto_json json_t *spec = json_deep_copy(json_at(rules, "spec"));
	char name[RULES_NAME_SIZE];

	rules_policy_name(sandbox, name);
	if ((secret && rename_secret(spec, json_text(rules, "secret"), secret) < 0) ||
	    json_object_set_new(
		    spec, "podSelector",
		    json_pack("{s{ss}}", "matchLabels", LABEL_SANDBOX_UID, kube_uid(sandbox))) < 0)
		return NULL;
	return json_pack("{ss ss s{ss so} sO}", "apiVersion", SUNABA_API, "kind", "EgressPolicy",
			 "metadata", "name", name, "ownerReferences", owned_by(sandbox), "spec",
			 spec);
}

/* An edit by hand may have added a Secret of the user's own, which is not ours to delete. */
const char *rules_secret_of(const json_t *policy)
{
	const json_t *rule, *header;
	size_t i, j;

	json_array_foreach(json_at(policy, "spec", "allow"), i, rule) {
		json_array_foreach(json_at(rule, "credential", "headers"), j, header) {
			const char *name = json_text(header, "secretKeyRef", "name") ?: "";
			const char *rest = text_after(name, kube_name(policy));

			if (rest && *rest == '-')
				return name;
		}
	}
	return NULL;
}

json_t *rules_of_objects(const json_t *policy, const json_t *secret)
{
	auto_json json_t *spec = json_pack("{sb s[] s[]}", "exclusive", false, "allow", "deny");

	if (json_object_update(spec, json_at(policy, "spec")) < 0)
		return NULL;
	json_object_del(spec, "claimName");
	json_object_del(spec, "claimSelector");
	return json_pack("{sO ss sO* ss}", "spec", spec, "secret", kube_name(secret), "data",
			 json_at(secret, "data"), "hosts",
			 kube_annotation(secret, ANNOTATION_HOSTS) ?: "");
}

static int extend(json_t *list, json_t *items)
{
	return items ? json_array_extend(list, items) : 0;
}

static int describe_rule(const json_t *rule, json_t *network)
{
	json_t *allowed = json_at(network, "allowOut"), *host;
	size_t i;

	if (json_flag(rule, "anyPublicHost"))
		return json_array_append_new(allowed, json_string(EVERYWHERE));
	if (!json_at(rule, "credential"))
		return extend(allowed, json_at(rule, "hosts"))
			       ?: extend(allowed, json_at(rule, "cidrs"));
	json_array_foreach(json_at(rule, "hosts"), i, host)
		if (json_object_set_new(json_at(network, "rules"), json_string_value(host),
					json_pack("[{s{}}]", "transform")) < 0)
			return -ENOMEM;
	return 0;
}

json_t *rules_describe(const json_t *policy)
{
	auto_json json_t *network = json_pack("{s[] s[] s{} sb}", "allowOut", "denyOut", "rules",
					      "allowPublicTraffic", false);
	json_t *denied = json_at(network, "denyOut");
	const json_t *rule;
	size_t i;

	if (json_flag(policy, "spec", "exclusive") &&
	    json_array_append_new(denied, json_string(EVERYWHERE)) < 0)
		return NULL;
	json_array_foreach(json_at(policy, "spec", "deny"), i, rule)
		if (extend(denied, json_at(rule, "cidrs")) < 0)
			return NULL;
	json_array_foreach(json_at(policy, "spec", "allow"), i, rule)
		if (describe_rule(rule, network) < 0)
			return NULL;
	return take_ptr(&network);
}
