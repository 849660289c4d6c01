#include "cli/box/ledger.h"

#include <sys/random.h>

#define SUFFIX_LENGTH 5

struct ledger_entry {
	const struct kube_resource *resource;
	json_t *object;	  /* the manifest, if no answer came */
	bool name_is_own; /* it is random, so whatever has it is ours */
};

void ledger_done(struct ledger *ledger)
{
	while (ledger->len > 0)
		json_decref(ledger->entries[--ledger->len].object);
	free(take_ptr(&ledger->entries));
}

static int complete_name(json_t *metadata)
{
	/* With no vowels, it spells no word. */
	static const char letters[] = "bcdfghjklmnpqrstvwxz2456789";
	char suffix[SUFFIX_LENGTH + 1] = "";
	uint8_t dice[SUFFIX_LENGTH];

	if (getrandom(dice, sizeof(dice), 0) < 0)
		return -1;
	for (size_t i = 0; i < SUFFIX_LENGTH; i++)
		suffix[i] = letters[dice[i] % strlen(letters)];
	return json_object_set_new(
		metadata, "name",
		json_sprintf("%s%s", json_text(metadata, "generateName"), suffix));
}

int ledger_create(struct ledger *ledger, const struct kube_resource *resource, json_t *manifest,
		  json_t **ret, struct error *err)
{
	struct ledger_entry *entries =
		reallocarray(ledger->entries, ledger->len + 1, sizeof(*entries));
	bool unnamed = !*kube_name(manifest) && json_text(manifest, "metadata", "generateName");
	auto_json json_t *owned = manifest, *made = NULL;
	int r;

	if (entries)
		ledger->entries = entries;
	if (!entries || !owned || (unnamed && complete_name(json_at(owned, "metadata")) < 0))
		return error_oom(err);
	r = cluster_create(ledger->cluster, resource, json_incref(owned), &made, err);
	if (r == 0 || r == -ECONNABORTED || r == -EREMOTEIO || r == -EPROTO)
		entries[ledger->len++] =
			(struct ledger_entry){ resource, json_incref(made ?: owned), unnamed };
	if (r == -EEXIST)
		return error_msg(err, r, "there is already a %s %s: use another name, or remove it",
				 resource->kind, kube_name(owned));
	if (r == 0 && ret)
		*ret = take_ptr(&made);
	return r;
}

static bool take_back(const struct cluster *cluster, const struct ledger_entry *entry)
{
	const char *uid = json_text(entry->object, "metadata", "uid");
	const char *name = kube_name(entry->object);
	int r;

	/* One that has a chosen name may be somebody else's. */
	if (!uid && !entry->name_is_own)
		return cluster_get(cluster, entry->resource, name, NULL, NULL) == -ENOENT;
	r = cluster_delete(cluster, entry->resource, name, uid, NULL);
	return r == 0 || r == -ENOENT;
}

int ledger_undo(struct ledger *ledger, int code, struct error *err)
{
	auto_buf struct buf left = { 0 };

	for (size_t i = ledger->len; i-- > 0;)
		if (!take_back(ledger->cluster, &ledger->entries[i]))
			buf_printf(&left, " %s/%s", ledger->entries[i].resource->plural,
				   kube_name(ledger->entries[i].object));
	if (err && left.len > 0)
		return error_msg(
			err, code, "%.250s. These may be left, for `kubectl delete -n %s`:%.*s",
			err->message, ledger->cluster->namespace, SPAN_ARG(buf_span(&left)));
	if (err && ledger->len > 0)
		return error_msg(err, code, "%.470s. All that was made is removed", err->message);
	return code;
}

json_t *ledger_reference(const struct kube_resource *resource, const json_t *owner)
{
	return json_pack("{ss ss ss ss}", "apiVersion", resource->api_version, "kind",
			 resource->kind, "name", kube_name(owner), "uid", kube_uid(owner));
}
