#include "cli/box/policy.h"

#include "lib/kube/value.h"
#include "lib/names.h"

#define STEM_LENGTH 48

/* A label of the pod's template would not do: a fork inherits those. */
static int select_box(json_t *spec, const struct box *box)
{
	json_object_del(spec, "podSelector");
	json_object_del(spec, "claimSelector");
	json_object_del(spec, "claimName");
	if (box->claim)
		return json_object_set_new(spec, "claimName", json_string(box_name(box)));
	return json_object_set_new(
		spec, "podSelector",
		json_pack("{s{ss}}", "matchLabels", LABEL_SANDBOX_UID, kube_uid(box->sandbox)));
}

int policy_create(struct ledger *ledger, const struct box *box, const json_t *spec,
		  json_t *policies, struct error *err)
{
	const char *name = box_name(box);
	int stem = (int)strcspn(name, ".");
	auto_json json_t *own = json_deep_copy(spec), *policy = NULL;
	int r;

	if (select_box(own, box) < 0)
		return error_oom(err);
	r = ledger_create(
		ledger, &kube_policies,
		json_pack("{ss ss s{so s[o]} sO}", "apiVersion", kube_policies.api_version, "kind",
			  kube_policies.kind, "metadata", "generateName",
			  json_sprintf("%.*s-", stem < STEM_LENGTH ? stem : STEM_LENGTH, name),
			  "ownerReferences",
			  box->claim ? ledger_reference(&kube_claims, box->claim)
				     : ledger_reference(&kube_sandboxes, box->sandbox),
			  "spec", own),
		&policy, err);
	return r ?: json_array_append(policies, policy) < 0 ? error_oom(err) : 0;
}

int policy_list_owned(const struct cluster *cluster, const struct box *box, json_t **ret,
		      struct error *err)
{
	auto_json json_t *all = NULL, *owned = json_array();
	json_t *policy;
	size_t i;
	int r = cluster_list(cluster, &kube_policies, NULL, NULL, &all, err);

	json_array_foreach(all, i, policy) {
		const json_t *owners = json_at(policy, "metadata", "ownerReferences");

		if ((kube_find(owners, "uid", kube_uid(box->sandbox)) ||
		     kube_find(owners, "uid", kube_uid(box->claim))) &&
		    json_array_append(owned, policy) < 0)
			return error_oom(err);
	}
	if (r == 0)
		*ret = take_ptr(&owned);
	return r;
}

static int judge(void *wholly, const json_t *policy, UNUSED bool at_leisure, struct error *why)
{
	const json_t *enforced = kube_condition(policy, "Enforced");
	const char *reason = json_text(enforced, "reason") ?: "Pending";
	const char *message = json_text(enforced, "message") ?: "";

	if (!policy)
		return error_msg(why, ENOENT, "its EgressPolicy was deleted; try again");
	if (text_equal(reason, "Enforced") && json_int(policy, "status", "selectedPods") > 0)
		return 1;
	if (text_equal(reason, "Enforced") || text_equal(reason, "Pending")) {
		error_format(why, 0, NULL, "waiting for its node to enforce the EgressPolicy %s",
			     kube_name(policy));
		return 0;
	}
	if (!*(const bool *)wholly)
		return 1;
	return error_msg(why, EPERM,
			 "what it is to reach cannot be allowed: %s: %.300s; change --allow",
			 reason, message);
}

int policy_await(const struct cluster *cluster, const json_t *policy, bool wholly,
		 const struct patience *patience, struct error *err)
{
	const struct wait wait = { &kube_policies, kube_name(policy), kube_uid(policy), judge,
				   &wholly };

	return wait_for(cluster, &wait, patience, NULL, err);
}
