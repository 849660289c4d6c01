#include "controller/index.h"

#include "lib/kube/object.h"

#include <stdio.h>
#include <uthash.h>
#include <utlist.h>

struct posting {
	struct entry *entry;
	struct bucket *bucket;
	struct posting *prev, *next;
};

struct bucket {
	struct posting *postings;
	size_t count;
	UT_hash_handle hh;
	char id[]; /* namespace/key */
};

struct entry {
	struct posting *postings;
	size_t count;
	UT_hash_handle hh;
	char id[]; /* namespace/name */
};

struct index {
	struct bucket *buckets;
	struct entry *entries;
};

struct id {
	char text[KUBE_PATH_SIZE];
	size_t len;
};

static void set_id(struct id *id, const char *namespace, const char *rest)
{
	snprintf(id->text, sizeof(id->text), "%s/%s", namespace, rest);
	id->len = strlen(id->text);
}

static const char *without_namespace(const char *id)
{
	return strchr(id, '/') + 1;
}

static struct bucket *find_bucket(const struct index *index, const char *namespace, const char *key,
				  struct id *id)
{
	struct bucket *bucket;

	set_id(id, namespace, key);
	HASH_FIND(hh, index->buckets, id->text, id->len, bucket);
	return bucket;
}

static struct entry *find_entry(const struct index *index, const json_t *object, struct id *id)
{
	struct entry *entry;

	set_id(id, kube_namespace(object), kube_name(object));
	HASH_FIND(hh, index->entries, id->text, id->len, entry);
	return entry;
}

static void entry_free(struct index *index, struct entry *entry)
{
	for (size_t i = 0; i < entry->count; i++) {
		struct bucket *bucket = entry->postings[i].bucket;

		DL_DELETE(bucket->postings, &entry->postings[i]);
		if (--bucket->count == 0) {
			/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is there */
			HASH_DEL(index->buckets, bucket);
			free(bucket);
		}
	}
	HASH_DEL(index->entries, entry);
	free(entry->postings);
	free(entry);
}

static struct entry *entry_new(struct index *index, const struct id *id)
{
	auto_free struct entry *entry = calloc(1, sizeof(*entry) + id->len + 1);

	if (!entry)
		return NULL;
	memcpy(entry->id, id->text, id->len);
	HASH_ADD(hh, index->entries, id, id->len, entry);
	return entry->hh.tbl ? take_ptr(&entry) : NULL;
}

static struct bucket *bucket_new(struct index *index, const struct id *id)
{
	auto_free struct bucket *bucket = calloc(1, sizeof(*bucket) + id->len + 1);

	if (!bucket)
		return NULL;
	memcpy(bucket->id, id->text, id->len);
	HASH_ADD(hh, index->buckets, id, id->len, bucket);
	return bucket->hh.tbl ? take_ptr(&bucket) : NULL;
}

static int post(struct index *index, struct entry *entry, const char *namespace,
		const struct strv *keys)
{
	entry->postings = calloc(keys->len, sizeof(*entry->postings));
	if (!entry->postings)
		return -ENOMEM;
	for (; entry->count < keys->len; entry->count++) {
		struct posting *posting = &entry->postings[entry->count];
		struct id id;

		posting->entry = entry;
		posting->bucket = find_bucket(index, namespace, keys->items[entry->count], &id)
					  ?: bucket_new(index, &id);
		if (!posting->bucket)
			return -ENOMEM;
		DL_APPEND(posting->bucket->postings, posting);
		posting->bucket->count++;
	}
	return 0;
}

int index_put(struct index *index, const json_t *object, const struct strv *keys)
{
	struct id id;
	struct entry *entry = find_entry(index, object, &id);

	if (entry)
		entry_free(index, entry);
	if (keys->failed || keys->len == 0)
		return keys->failed ? -ENOMEM : 0;
	entry = entry_new(index, &id);
	if (!entry)
		return -ENOMEM;
	if (post(index, entry, kube_namespace(object), keys) == 0)
		return 0;
	entry_free(index, entry);
	return -ENOMEM;
}

void index_remove(struct index *index, const json_t *object)
{
	index_put(index, object, &(struct strv){ 0 });
}

size_t index_count(const struct index *index, const char *namespace, const char *key)
{
	struct id id;
	const struct bucket *bucket = find_bucket(index, namespace, key, &id);

	return bucket ? bucket->count : 0;
}

int index_collect(const struct index *index, const char *namespace, const char *key,
		  const json_t *objects, json_t *found)
{
	struct id id;
	const struct bucket *bucket = find_bucket(index, namespace, key, &id);
	const struct posting *posting;

	DL_FOREACH(bucket ? bucket->postings : NULL, posting) {
		const char *name = without_namespace(posting->entry->id);
		json_t *object = json_object_get(objects, name);

		if (object && json_object_set_nocheck(found, name, object) < 0)
			return -ENOMEM;
	}
	return found ? 0 : -ENOMEM;
}

const char *index_key(const struct index *index, const json_t *object, size_t n)
{
	struct id id;
	const struct entry *entry = find_entry(index, object, &id);

	return entry && n < entry->count ? without_namespace(entry->postings[n].bucket->id) : NULL;
}

struct index *index_new(void)
{
	return calloc(1, sizeof(struct index));
}

void index_free(struct index *index)
{
	struct entry *entry, *next;

	if (!index)
		return;
	HASH_ITER(hh, index->entries, entry, next)
		entry_free(index, entry);
	free(index);
}
