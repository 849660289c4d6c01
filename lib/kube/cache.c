#include "lib/kube/cache_private.h"

#include "lib/json_guard.h"
#include "lib/kube/share.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <malloc.h>
#include <sys/param.h>
#include <utlist.h>

#define PAGE_OBJECTS 100
#define TIDY_MS 1000
#define CHANGES_PER_TRIM 50

uint64_t cache_version_of(const json_t *object)
{
	const char *text = json_text(object, "metadata", "resourceVersion");
	uint64_t version;

	return text && text_to_uint(span_from(text), UINT64_MAX, &version) == 0 ? version : 0;
}

static json_t *child(json_t *object, const char *key)
{
	if (!json_at(object, key))
		json_object_set_new(object, key, json_object());
	return json_at(object, key);
}

int kube_keep_path(json_t *kept, const json_t *whole, const char *const *keys)
{
	json_t *value = json_walk(whole, keys);

	if (!value)
		return 0;
	for (; keys[1]; keys++)
		kept = child(kept, *keys);
	return json_object_set(kept, *keys, value) < 0 ? -ENOMEM : 0;
}

static bool owner_key(char key[KUBE_PATH_SIZE], const char *namespace, const char *uid)
{
	return uid && text_print(key, KUBE_PATH_SIZE, "%s/%s", namespace, uid) >= 0;
}

/* On failure nothing has changed. Replacing an object cannot fail. */
static int put(json_t *table, const char *group, json_t *object)
{
	json_t *siblings = child(table, group);
	void *at = json_object_iter_at(siblings, kube_name(object));

	if (at ? json_object_iter_set(siblings, at, object) == 0
	       : json_object_set(siblings, kube_name(object), object) == 0)
		return 0;
	if (json_object_size(siblings) == 0)
		json_object_del(table, group);
	return -ENOMEM;
}

/* Only if that very version is there. */
static void take_out(json_t *table, const char *group, const json_t *object)
{
	json_t *siblings = json_at(table, group);

	if (json_at(siblings, kube_name(object)) != object)
		return;
	json_object_del(siblings, kube_name(object));
	if (json_object_size(siblings) == 0)
		json_object_del(table, group);
}

static int index_add(struct kube_cache *cache, json_t *object)
{
	struct kube_owner owner = kube_controller(object);
	char key[KUBE_PATH_SIZE];

	if (!owner_key(key, kube_namespace(object), owner.uid) ||
	    (cache->omits_namesakes && text_equal(owner.name, kube_name(object))))
		return 0;
	return put(cache->owned, key, object);
}

static void index_remove(struct kube_cache *cache, const json_t *object)
{
	char key[KUBE_PATH_SIZE];

	if (owner_key(key, kube_namespace(object), kube_controller(object).uid))
		take_out(cache->owned, key, object);
}

static struct kube_wait **waits_for(struct kube_cache *cache, const json_t *object)
{
	return &cache->waits[(uintptr_t)object / sizeof(max_align_t) % WAIT_BUCKETS];
}

void kube_wait_start(struct kube_wait *wait, struct kube_cache *cache, const json_t *object,
		     void (*moved)(void *ctx), void *ctx)
{
	kube_wait_stop(wait);
	*wait = (struct kube_wait){ .cache = cache, .object = object, .moved = moved, .ctx = ctx };
	DL_APPEND(*waits_for(cache, object), wait);
}

void kube_wait_stop(struct kube_wait *wait)
{
	if (wait->object)
		DL_DELETE(*waits_for(wait->cache, wait->object), wait);
	wait->object = NULL;
}

/* The object has given way to another version, or to none. */
static void retire(struct kube_cache *cache, const json_t *object)
{
	struct kube_wait *wait, *next;

	DL_FOREACH_SAFE(*waits_for(cache, object), wait, next) {
		if (wait->object == object) {
			kube_wait_stop(wait);
			wait->moved(wait->ctx);
		}
	}
	cache->n_changes++;
	if (!timer_running(cache->tidy))
		timer_start(cache->tidy, TIDY_MS);
}

static void tidy(void *ctx)
{
	struct kube_cache *cache = ctx;

	kube_share_sweep();
	/* By itself, malloc gives back only the end of its heap. */
	if (cache->n_changes >= CHANGES_PER_TRIM) {
		cache->n_changes = 0;
		malloc_trim(0);
	}
}

void cache_forget(struct kube_cache *cache, json_t *object)
{
	auto_json json_t *old = json_incref(object);

	index_remove(cache, old);
	take_out(cache->objects, kube_namespace(old), old);
	retire(cache, old);
	cache->spec->changed(cache->ctx, old, NULL);
}

/* An object and its metadata are like no other, but what is in them may be. */
static int share_fields(json_t *object, const json_t *metadata)
{
	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		json_t *value = json_object_iter_value(at);

		if (value == metadata ? share_fields(value, NULL) < 0
				      : json_object_iter_set_new(object, at, kube_share(value)) < 0)
			return -ENOMEM;
	}
	return 0;
}

static json_t *trim(const struct kube_cache *cache, const json_t *whole, const json_t *old)
{
	static const char *const identity[] = { "name", "namespace", "uid", "resourceVersion",
						"deletionTimestamp" };
	unsigned n_failures = json_failures();
	auto_json json_t *kept = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(identity); i++)
		if (kube_keep(kept, whole, "metadata", identity[i]) < 0)
			return NULL;
	/* A trim may take a value that it could not make for one that is absent, or invalid. */
	if (cache->spec->trim(kept, whole, old) < 0 || json_failures() != n_failures ||
	    share_fields(kept, json_at(kept, "metadata")) < 0)
		return NULL;
	return take_ptr(&kept);
}

int cache_store(struct kube_cache *cache, const json_t *whole)
{
	const char *namespace = kube_namespace(whole), *name = kube_name(whole);
	auto_json json_t *old = json_incref(kube_cache_get(cache, namespace, name));
	auto_json json_t *new = NULL;

	if (old && !text_equal(kube_uid(old), kube_uid(whole))) {
		cache_forget(cache, old);
		json_decref(take_ptr(&old));
	}
	new = trim(cache, whole, old);
	if (!new || index_add(cache, new) < 0)
		return -ENOMEM;
	if (put(cache->objects, namespace, new) < 0) {
		index_remove(cache, new);
		return -ENOMEM;
	}
	index_remove(cache, old);
	retire(cache, old);
	/* A new version alone is not a change. */
	if (!old || kube_keep(old, new, "metadata", "resourceVersion") < 0 || !json_equal(old, new))
		cache->spec->changed(cache->ctx, old, new);
	return 0;
}

json_t *cache_held(const struct kube_cache *cache, const json_t *whole)
{
	return kube_cache_get(cache, kube_namespace(whole), kube_name(whole));
}

void kube_cache_offer(struct kube_cache *cache, const json_t *whole)
{
	uint64_t version = cache_version_of(whole);

	cache->newest = MAX(cache->newest, version);
	/* If this fails, the watch brings the object again. */
	if (version > cache->position && version > cache_version_of(cache_held(cache, whole)))
		cache_store(cache, whole);
}

struct kube_cache *kube_cache_new(struct kube_client *client, const struct kube_cache_spec *spec,
				  void *ctx)
{
	struct kube_cache *cache = malloc(sizeof(*cache));

	if (!cache)
		return NULL;
	*cache = (struct kube_cache){ .client = client,
				      .spec = spec,
				      .ctx = ctx,
				      .objects = json_object(),
				      .owned = json_object(),
				      .listed = json_object(),
				      .page_objects = PAGE_OBJECTS,
				      .must_list = true,
				      .fresh_ms = INT64_MIN,
				      .tidy = timer_new(tidy, cache),
				      .retry = timer_new(cache_resume, cache) };
	if (!cache->objects || !cache->owned || !cache->listed || !cache->tidy || !cache->retry) {
		kube_cache_free(cache);
		return NULL;
	}
	timer_start(cache->retry, 0);
	return cache;
}

void kube_cache_free(struct kube_cache *cache)
{
	if (!cache)
		return;
	kube_cancel(cache->request);
	timer_free(cache->retry);
	timer_free(cache->tidy);
	json_decref(cache->objects);
	json_decref(cache->owned);
	json_decref(cache->listed);
	free(cache->next_page);
	free(cache);
	kube_share_sweep();
}

const struct kube_resource *kube_cache_resource(const struct kube_cache *cache)
{
	return cache->spec->resource;
}

uint64_t kube_cache_position(const struct kube_cache *cache)
{
	return cache->position;
}

uint64_t kube_cache_newest(const struct kube_cache *cache)
{
	return cache->newest;
}

json_t *kube_cache_get(const struct kube_cache *cache, const char *namespace, const char *name)
{
	return json_object_get(kube_cache_in(cache, namespace), name);
}

json_t *kube_cache_in(const struct kube_cache *cache, const char *namespace)
{
	return json_object_get(cache->objects, namespace);
}

json_t *kube_cache_all(const struct kube_cache *cache)
{
	return cache->objects;
}

json_t *kube_cache_owned_by(const struct kube_cache *cache, const char *namespace,
			    const char *owner_uid)
{
	char key[KUBE_PATH_SIZE];

	return owner_key(key, namespace, owner_uid) ? json_at(cache->owned, key) : NULL;
}

void kube_cache_omit_namesakes(struct kube_cache *cache)
{
	cache->omits_namesakes = true;
}
