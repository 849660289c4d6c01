/*
 * Files the names of objects under keys, each namespace apart. It holds no object, so it need not
 * hear of a new version that has the same keys. Keys that differ only after a kilobyte are one.
 */
#pragma once

#include "lib/json.h"
#include "lib/text.h"

struct index;

struct index *index_new(void);
void index_free(struct index *index);

/* Replaces the object's keys. On failure it has none. */
int index_put(struct index *index, const json_t *object, const struct strv *keys);
void index_remove(struct index *index, const json_t *object);

size_t index_count(const struct index *index, const char *namespace, const char *key);
/* Of the namespace's objects by name, adds those under the key to `found`, by name. */
int index_collect(const struct index *index, const char *namespace, const char *key,
		  const json_t *objects, json_t *found);
/* Lends the object's nth key, or gives NULL. */
const char *index_key(const struct index *index, const json_t *object, size_t n);
