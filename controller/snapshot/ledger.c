#include "controller/snapshot/ledger.h"

#include "controller/snapshot/record.h"
#include "lib/kube/object.h"

struct ledger {
	json_t *stored, *reserved; /* bytes, by namespace */
	json_t *captures;	   /* their number, by the pod's UID */
	json_t *holders;	   /* namespace and name, by id and then by UID */
	json_t *promises;	   /* bindings, by UID */
};

static int add_to(json_t *sums, const char *key, json_int_t amount)
{
	json_int_t sum = key ? json_int(sums, key) + amount : 0;

	if (!key || !amount)
		return 0;
	if (sum == 0)
		return json_object_del(sums, key);
	return json_object_set_new(sums, key, json_integer(sum));
}

static int set_holder(struct ledger *ledger, const json_t *snapshot, bool holds)
{
	const char *id = snapshot_id(snapshot);

	if (!holds) {
		json_object_del(json_at(ledger->holders, id), kube_uid(snapshot));
		if (json_object_size(json_at(ledger->holders, id)) == 0)
			json_object_del(ledger->holders, id);
		return 0;
	}
	if (!json_at(ledger->holders, id))
		json_object_set_new(ledger->holders, id, json_object());
	return json_object_set_new(
		json_at(ledger->holders, id), kube_uid(snapshot),
		json_pack("[ss]", kube_namespace(snapshot), kube_name(snapshot)));
}

/* The sign is 1 to enter an order that is under way, and -1 to strike it out. */
static int count_order(struct ledger *ledger, const json_t *snapshot, const json_t *binding,
		       int sign)
{
	if (add_to(ledger->reserved, kube_namespace(snapshot),
		   sign * json_int(binding, "reservedBytes")) < 0 ||
	    add_to(ledger->captures, json_text(binding, "podUID"), sign) < 0 ||
	    (snapshot_is_import(snapshot) && set_holder(ledger, snapshot, sign > 0) < 0))
		return -ENOMEM;
	return 0;
}

static int count(struct ledger *ledger, const json_t *snapshot, int sign)
{
	const json_t *status = json_at(snapshot, "status");
	enum snapshot_stage stage = snapshot_stage(snapshot);
	bool takes_room = json_flag(status, "local") || kube_condition_is_true(snapshot, "Durable");

	if (!snapshot)
		return 0;
	if ((stage == SNAPSHOT_ORDERED && count_order(ledger, snapshot, status, sign) < 0) ||
	    (takes_room && add_to(ledger->stored, kube_namespace(snapshot),
				  sign * json_int(status, "sizeBytes")) < 0))
		return -ENOMEM;
	if (snapshot_is_import(snapshot) && stage != SNAPSHOT_STORED)
		return 0;
	return set_holder(ledger, snapshot, sign > 0) < 0 ? -ENOMEM : 0;
}

int ledger_retract(struct ledger *ledger, const json_t *snapshot)
{
	auto_json json_t *binding = json_incref(json_at(ledger->promises, kube_uid(snapshot)));

	if (!binding)
		return 0;
	json_object_del(ledger->promises, kube_uid(snapshot));
	return count_order(ledger, snapshot, binding, -1);
}

int ledger_promise(struct ledger *ledger, const json_t *snapshot, const json_t *binding)
{
	if (ledger_retract(ledger, snapshot) < 0 ||
	    json_object_set(ledger->promises, kube_uid(snapshot), (json_t *)binding) < 0)
		return -ENOMEM;
	return count_order(ledger, snapshot, binding, 1);
}

int ledger_follow(struct ledger *ledger, const json_t *old, const json_t *new)
{
	return ledger_retract(ledger, old) ?: count(ledger, old, -1) ?: count(ledger, new, 1);
}

int ledger_recount(struct ledger *ledger, json_t *snapshots)
{
	const char *namespace, *name;
	json_t *siblings, *each;

	json_object_clear(ledger->stored);
	json_object_clear(ledger->reserved);
	json_object_clear(ledger->captures);
	json_object_clear(ledger->holders);
	json_object_foreach(snapshots, namespace, siblings) {
		json_object_foreach(siblings, name, each) {
			const json_t *promise = json_at(ledger->promises, kube_uid(each));

			if (count(ledger, each, 1) < 0 ||
			    (promise && count_order(ledger, each, promise, 1) < 0))
				return -ENOMEM;
		}
	}
	return 0;
}

struct ledger_usage ledger_usage(const struct ledger *ledger, const char *namespace)
{
	return (struct ledger_usage){ json_int(ledger->stored, namespace),
				      json_int(ledger->reserved, namespace) };
}

const json_t *ledger_rival(const struct ledger *ledger, const json_t *snapshot)
{
	json_t *holders = json_at(ledger->holders, snapshot_id(snapshot));
	const json_t *holder;
	const char *uid;

	json_object_foreach(holders, uid, holder)
		if (strcmp(uid, kube_uid(snapshot)) != 0)
			return holder;
	return NULL;
}

bool ledger_is_capturing(const struct ledger *ledger, const char *pod_uid)
{
	return json_at(ledger->captures, pod_uid);
}

struct ledger *ledger_new(void)
{
	struct ledger *ledger = malloc(sizeof(*ledger));

	if (!ledger)
		return NULL;
	*ledger = (struct ledger){ json_object(), json_object(), json_object(), json_object(),
				   json_object() };
	if (ledger->stored && ledger->reserved && ledger->captures && ledger->holders &&
	    ledger->promises)
		return ledger;
	ledger_free(ledger);
	return NULL;
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	json_decref(ledger->stored);
	json_decref(ledger->reserved);
	json_decref(ledger->captures);
	json_decref(ledger->holders);
	json_decref(ledger->promises);
	free(ledger);
}
