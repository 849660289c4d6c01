#include "node/bucket/folder.h"

#include "lib/clock.h"
#include "lib/text.h"

/* A tebibyte in parts. */
#define MAX_OBJECTS (1 << 17)
/* A collector that was killed holds uploads up for this long. One that lives stops after half. */
#define CONDEMNED_SECONDS 600

/* Writes the mark, and only then lists the folder. The mark's time is the server's present. */
static int mark(struct bucket *bucket, const char *folder, const char *leaf, json_t **ret_objects,
		int64_t *ret_now, struct error *err)
{
	auto_json json_t *objects = NULL;
	char name[NAME_SIZE];
	int r;

	name_leaf(name, folder, leaf);
	if ((r = s3_put(bucket->s3, name, span_from(""), NULL, err)) < 0 ||
	    (r = s3_list(bucket->s3, folder, MAX_OBJECTS, &objects, err)) < 0)
		return r;
	if (!json_at(objects, name))
		return error_msg(err, EAGAIN, "the bucket does not list %s, which it just took",
				 name);
	*ret_now = json_int(objects, name);
	*ret_objects = take_ptr(&objects);
	return 0;
}

int folder_claim(struct bucket *bucket, const char *folder, json_t **ret_objects, struct error *err)
{
	auto_json json_t *objects = NULL;
	char name[NAME_SIZE];
	int64_t now;
	int r = mark(bucket, folder, LEAF_USED, &objects, &now, err);

	if (r < 0)
		return r;
	name_leaf(name, folder, LEAF_CONDEMNED);
	if (json_at(objects, name) && now - json_int(objects, name) < CONDEMNED_SECONDS)
		return error_msg(err, EAGAIN, "the bucket's %s is being collected", folder);
	*ret_objects = take_ptr(&objects);
	return 0;
}

bool folder_is_kept_by(const struct name *name, const json_t *time, int64_t since)
{
	return text_equal(name->leaf, LEAF_MANIFEST) ||
	       (json_integer_value(time) > since && !text_equal(name->leaf, LEAF_CONDEMNED));
}

static bool is_wanted(json_t *objects, int64_t since)
{
	const char *text;
	struct name name;
	json_t *time;

	json_object_foreach(objects, text, time)
		if (name_parse(text, &name) && folder_is_kept_by(&name, time, since))
			return true;
	return false;
}

/* All of ours but the collector's mark. */
static int delete_listed(struct bucket *bucket, json_t *objects, int64_t deadline_ms,
			 struct error *err)
{
	const char *text;
	struct name name;
	json_t *time;
	int r;

	json_object_foreach(objects, text, time) {
		if (!name_parse(text, &name) || text_equal(name.leaf, LEAF_CONDEMNED))
			continue;
		if (clock_monotonic_ms() > deadline_ms)
			return error_msg(err, ETIMEDOUT, "removing %s takes too long; try again",
					 name.folder);
		if ((r = s3_delete(bucket->s3, text, err)) < 0)
			return r;
	}
	return 0;
}

int folder_collect(struct bucket *bucket, const char *folder, int64_t grace_seconds,
		   struct error *err)
{
	int64_t deadline_ms = clock_monotonic_ms() + CONDEMNED_SECONDS * 1000 / 2, now;
	auto_json json_t *objects = NULL;
	char name[NAME_SIZE];
	bool wanted;
	int r = mark(bucket, folder, LEAF_CONDEMNED, &objects, &now, err);

	if (r < 0)
		return r;
	wanted = is_wanted(objects, now - grace_seconds);
	if ((!wanted && (r = delete_listed(bucket, objects, deadline_ms, err)) < 0) ||
	    (r = s3_delete(bucket->s3, name_leaf(name, folder, LEAF_CONDEMNED), err)) < 0)
		return r;
	return !wanted;
}

int folder_delete(struct bucket *bucket, const char *folder, struct error *err)
{
	auto_json json_t *objects = NULL;
	char name[NAME_SIZE];
	int r;

	if ((r = s3_delete(bucket->s3, name_leaf(name, folder, LEAF_MANIFEST), err)) < 0 ||
	    (r = s3_list(bucket->s3, folder, MAX_OBJECTS, &objects, err)) < 0)
		return r;
	return delete_listed(bucket, objects, INT64_MAX, err);
}
