#include "cli/box/policy.h"

#include "lib/fork.h"
#include "lib/kube/value.h"
#include "lib/names.h"

#include <sys/param.h>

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

static bool is_owned_by(const json_t *object, const struct box *box)
{
	const json_t *owners = json_at(object, "metadata", "ownerReferences");

	return kube_find(owners, "uid", kube_uid(box->sandbox)) ||
	       kube_find(owners, "uid", kube_uid(box->claim));
}

/* The gateway finds what it made by the Sandbox's UID in the name, so a copy's has the fork's. */
static json_t *metadata_for(const struct box *box, const char *original, const char *original_uid)
{
	const char *uid = text_empty(original_uid) ? NULL : strstr(original, original_uid);
	int stem = (int)MIN(strcspn(box_name(box), "."), STEM_LENGTH);

	return json_pack("{so s[o]}", uid ? "name" : "generateName",
			 uid ? json_sprintf("%.*s%s%s", (int)(uid - original), original,
					    kube_uid(box->sandbox), uid + strlen(original_uid))
			     : json_sprintf("%.*s-", stem, box_name(box)),
			 "ownerReferences",
			 box->claim ? ledger_reference(&kube_claims, box->claim)
				    : ledger_reference(&kube_sandboxes, box->sandbox));
}

/* Takes the metadata. */
static int create(struct ledger *ledger, const struct box *box, json_t *metadata, json_t *spec,
		  json_t *policies, struct error *err)
{
	auto_json json_t *manifest =
		json_pack("{ss ss so sO}", "apiVersion", kube_policies.api_version, "kind",
			  kube_policies.kind, "metadata", metadata, "spec", spec);
	auto_json json_t *policy = NULL;
	int r = select_box(spec, box) < 0
			? error_oom(err)
			: ledger_create(ledger, &kube_policies, take_ptr(&manifest), &policy, err);

	return r ?: json_array_append(policies, policy) < 0 ? error_oom(err) : 0;
}

/* One that takes rights away has the name that the gateway looks for, or its forks would be freer.
 */
int policy_create(struct ledger *ledger, const struct box *box, json_t *spec, json_t *policies,
		  struct error *err)
{
	const char *uid = json_at(spec, "deny") ? kube_uid(box->sandbox) : "";
	auto_free char *name = text_format(SDK_POLICY_PREFIX "%s", uid);

	return name ? create(ledger, box, metadata_for(box, name, uid), spec, policies, err)
		    : error_oom(err);
}

/* ---- Copies, for forks ---- */

int policy_list_owned(const struct cluster *cluster, const struct box *box, json_t **ret,
		      struct error *err)
{
	auto_json json_t *all = NULL, *owned = json_array();
	json_t *policy;
	size_t i;
	int r = cluster_list(cluster, &kube_policies, NULL, NULL, &all, err);

	json_array_foreach(all, i, policy)
		if (is_owned_by(policy, box) && json_array_append(owned, policy) < 0)
			return error_oom(err);
	if (r == 0)
		*ret = take_ptr(&owned);
	return r;
}

struct copying {
	struct ledger *ledger;
	const struct box *original, *fork;
	json_t *names; /* for each Secret that was met, the one that the fork is to use */
};

/* One that the original does not own, or that we may not read, is shared. */
static int copy_secret(const struct copying *copying, const char *name, struct error *err)
{
	auto_json json_t *secret = NULL, *copy = NULL, *metadata = NULL;
	int r = cluster_get(copying->ledger->cluster, &kube_secrets, name, &secret, err);

	if (r < 0 && r != -ENOENT && r != -EACCES)
		return r;
	if (is_owned_by(secret, copying->original)) {
		metadata = metadata_for(copying->fork, name, kube_uid(copying->original->sandbox));
		if (json_object_update_new(
			    metadata,
			    json_pack("{sO* sO*}", "labels", json_at(secret, "metadata", "labels"),
				      "annotations", json_at(secret, "metadata", "annotations"))) <
			    0 ||
		    json_object_set(secret, "metadata", metadata) < 0)
			return error_oom(err);
		r = ledger_create(copying->ledger, &kube_secrets, take_ptr(&secret), &copy, err);
		if (r < 0)
			return r;
	}
	return json_object_set_new(copying->names, name, json_string(copy ? kube_name(copy) : name))
		       ? error_oom(err)
		       : 0;
}

static int redirect_secrets(const struct copying *copying, json_t *value, struct error *err)
{
	json_t *reference = json_at(value, "secretKeyRef"), *item;
	const char *name = json_text(reference, "name"), *key;
	size_t i;
	int r = name && !json_at(copying->names, name) ? copy_secret(copying, name, err) : 0;

	if (r == 0 && name && json_object_set(reference, "name", json_at(copying->names, name)) < 0)
		return error_oom(err);
	json_array_foreach(value, i, item)
		r = r ?: redirect_secrets(copying, item, err);
	json_object_foreach(value, key, item)
		r = r ?: redirect_secrets(copying, item, err);
	return r;
}

int policy_copy(struct ledger *ledger, const json_t *policy, const struct box *original,
		const struct box *fork, json_t *policies, struct error *err)
{
	auto_json json_t *spec = json_deep_copy(json_at(policy, "spec")), *names = json_object();

	return redirect_secrets(&(struct copying){ ledger, original, fork, names }, spec, err)
		       ?: create(ledger, fork,
				 metadata_for(fork, kube_name(policy), kube_uid(original->sandbox)),
				 spec, policies, err);
}

/* ---- Waiting ---- */

static int judge(void *ctx, const json_t *policy, UNUSED bool at_leisure, struct error *why)
{
	const enum policy_goal *goal = ctx;
	const json_t *enforced = kube_condition(policy, "Enforced");
	const char *reason = json_text(enforced, "reason") ?: "Pending";

	if (!policy)
		return error_msg(why, ENOENT, "its EgressPolicy was deleted; try again");
	if (text_equal(reason, "Invalid") ||
	    (*goal == POLICY_WHOLLY_ENFORCED && !text_equal(reason, "Enforced") &&
	     !text_equal(reason, "Pending")))
		return error_msg(why, EPERM,
				 "its egress rules cannot be enforced: %s: %.300s; change them",
				 reason, json_text(enforced, "message") ?: "");
	error_format(why, 0, NULL, "waiting for the EgressPolicy %s to be enforced",
		     kube_name(policy));
	return !text_equal(reason, "Pending") &&
	       (*goal == POLICY_KNOWN || json_int(policy, "status", "selectedPods") > 0);
}

int policy_await(const struct cluster *cluster, const json_t *policy, enum policy_goal goal,
		 const struct patience *patience, struct error *err)
{
	const struct wait wait = { &kube_policies, kube_name(policy), kube_uid(policy), judge,
				   &goal };

	return wait_for(cluster, &wait, patience, NULL, err);
}
