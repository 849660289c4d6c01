/*
 * Values are shared from the leaves up, so two containers are equal if they hold the same pointers.
 * The table has a few places for each hash, and a newcomer takes that of the least recently seen.
 * So it never grows and no input makes it slow, while common values stay.
 */
#include "lib/kube/share.h"

#include <uthash.h>

#define ROWS 1024
#define PLACES 4

struct seen {
	json_t *value;
	uint64_t hash;
};

/* Each row starts with its most recent. */
static struct seen table[ROWS][PLACES];

static uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

static unsigned hash_bytes(const char *bytes, size_t len)
{
	unsigned hash;

	HASH_VALUE(bytes, len, hash);
	return hash;
}

static uint64_t hash_of(json_t *value)
{
	uint64_t hash = mix(json_typeof(value), json_integer_value(value));
	const char *key;
	json_t *part;
	size_t i;

	if (json_is_string(value))
		return hash_bytes(json_string_value(value), json_string_length(value));
	json_array_foreach(value, i, part)
		hash = mix(hash, (uintptr_t)part);
	json_object_foreach(value, key, part)
		hash = mix(hash, (uintptr_t)part + hash_bytes(key, strlen(key)));
	return hash;
}

/* The order of the keys counts, since it shows when an object is written out. */
static bool same_members(json_t *a, json_t *b)
{
	void *i = json_object_iter(a), *k = json_object_iter(b);

	for (; i && k; i = json_object_iter_next(a, i), k = json_object_iter_next(b, k))
		if (json_object_iter_value(i) != json_object_iter_value(k) ||
		    strcmp(json_object_iter_key(i), json_object_iter_key(k)) != 0)
			return false;
	return !i && !k;
}

static bool same_items(const json_t *a, const json_t *b)
{
	for (size_t i = 0; i < json_array_size(a); i++)
		if (json_array_get(a, i) != json_array_get(b, i))
			return false;
	return json_array_size(a) == json_array_size(b);
}

static bool same(json_t *a, json_t *b)
{
	if (json_is_object(a) && json_is_object(b))
		return same_members(a, b);
	if (json_is_array(a) && json_is_array(b))
		return same_items(a, b);
	return json_equal(a, b);
}

/* Others may be lending from the container, so a change is made to a copy. */
static json_t *with_shared_parts(json_t *container)
{
	auto_json json_t *copy = NULL;
	const char *key;
	json_t *part;
	size_t i;

	json_array_foreach(container, i, part) {
		auto_json json_t *shared = kube_share(part);

		if (shared == part)
			continue;
		copy = copy ?: json_copy(container);
		if (json_array_set(copy, i, shared) < 0)
			return NULL;
	}
	json_object_foreach(container, key, part) {
		auto_json json_t *shared = kube_share(part);

		if (shared == part)
			continue;
		copy = copy ?: json_copy(container);
		if (json_object_set_nocheck(copy, key, shared) < 0)
			return NULL;
	}
	return json_incref(copy ?: container);
}

static json_t *look_up(json_t *value)
{
	uint64_t hash = hash_of(value);
	struct seen *row = table[hash % ROWS], found;
	size_t at = 0;

	while (at < PLACES && !(row[at].hash == hash && same(row[at].value, value)))
		at++;
	if (at == PLACES) {
		json_decref(row[--at].value);
		row[at] = (struct seen){ json_incref(value), hash };
	}
	found = row[at];
	memmove(row + 1, row, at * sizeof(*row));
	row[0] = found;
	return found.value;
}

json_t *kube_share(json_t *value)
{
	auto_json json_t *candidate = NULL;

	if (json_is_boolean(value) || json_is_null(value) || json_is_real(value))
		return json_incref(value);
	candidate = with_shared_parts(value);
	return candidate ? json_incref(look_up(candidate)) : NULL;
}

static bool sweep_row(struct seen row[PLACES])
{
	size_t n_kept = 0;
	bool released = false;

	for (size_t at = 0; at < PLACES; at++) {
		struct seen seen = row[at];

		row[at] = (struct seen){ 0 };
		if (seen.value && seen.value->refcount > 1) {
			row[n_kept++] = seen;
		} else if (seen.value) {
			json_decref(seen.value);
			released = true;
		}
	}
	return released;
}

void kube_share_sweep(void)
{
	/* Releasing a container can leave its parts unused. */
	for (bool again = true; again;) {
		again = false;
		for (size_t i = 0; i < ROWS; i++)
			again |= sweep_row(table[i]);
	}
}
