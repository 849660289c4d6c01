#include "controller/api/claim_waits.h"

#include "lib/shortage.h"
#include "lib/text.h"

struct waits {
	struct kube_queue *queue;
	json_t *by_key;	  /* sets of claims' names */
	json_t *by_claim; /* by UID, sets of keys */
};

static char *key_of(enum awaited what, const char *namespace, const char *name)
{
	return text_format("%d/%s/%s", what, namespace, name);
}

static int put(json_t *sets, const char *key, const char *item)
{
	if (!json_at(sets, key) && json_object_set_new(sets, key, json_object()) < 0)
		return -ENOMEM;
	return json_object_set_new(json_at(sets, key), item, json_true()) < 0 ? -ENOMEM : 0;
}

static void drop(json_t *sets, const char *key, const char *item)
{
	json_object_del(json_at(sets, key), item);
	if (json_object_size(json_at(sets, key)) == 0)
		json_object_del(sets, key);
}

int waits_add(struct waits *waits, const json_t *claim, enum awaited what, const char *name)
{
	auto_free char *key = key_of(what, kube_namespace(claim), name);

	if (!key || put(waits->by_claim, kube_uid(claim), key) < 0)
		return -ENOMEM;
	return put(waits->by_key, key, kube_name(claim));
}

void waits_clear(struct waits *waits, const json_t *claim)
{
	json_t *keys = json_at(waits->by_claim, kube_uid(claim));
	const json_t *value;
	const char *key;

	json_object_foreach(keys, key, value)
		drop(waits->by_key, key, kube_name(claim));
	json_object_del(waits->by_claim, kube_uid(claim));
}

void waits_wake(struct waits *waits, enum awaited what, const char *namespace, const char *name)
{
	auto_free char *key =
		json_object_size(waits->by_key) ? key_of(what, namespace, name) : NULL;

	shortage_unless(key || json_object_size(waits->by_key) == 0);
	while (key && json_at(waits->by_key, key)) {
		const char *claim =
			json_object_iter_key(json_object_iter(json_at(waits->by_key, key)));

		if (claim)
			kube_queue_add(waits->queue, namespace, claim);
		drop(waits->by_key, key, claim ?: "");
		if (what == AWAIT_ANY_MEMBER)
			break;
	}
}

struct waits *waits_new(struct kube_queue *queue)
{
	struct waits *waits = malloc(sizeof(*waits));

	if (!waits)
		return NULL;
	*waits = (struct waits){ queue, json_object(), json_object() };
	if (!waits->by_key || !waits->by_claim)
		waits_free(take_ptr(&waits));
	return waits;
}

void waits_free(struct waits *waits)
{
	if (!waits)
		return;
	json_decref(waits->by_key);
	json_decref(waits->by_claim);
	free(waits);
}
