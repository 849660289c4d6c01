#include "node/bucket/upkeep.h"

#include "lib/clock.h"
#include "lib/log.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/folder.h"
#include "node/bucket/names.h"

#include <stdio.h>
#include <sys/random.h>

#define MAX_OBJECTS (1 << 22)
#define CHECK_FOLDER "check/"

/* Whether the fault is in one object, so that it is worth going on to the next. */
static bool is_unreadable(int r)
{
	return r == -EBADMSG || r == -ENOKEY || r == -EPROTONOSUPPORT;
}

static int read_back(struct bucket *bucket, const char *name, struct error *err)
{
	auto_buf struct buf content = { 0 };
	auto_json json_t *objects = NULL;
	int r;

	if ((r = s3_list(bucket->s3, CHECK_FOLDER, MAX_OBJECTS, &objects, err)) < 0)
		return r;
	if (!json_at(objects, name))
		return error_msg(err, EPROTO, "the bucket does not list %s, which it just took",
				 name);
	return object_get(bucket, name, &content, err);
}

int upkeep_check(struct bucket *bucket, struct error *err)
{
	const struct keyring *ring = &bucket->settings.keyring;
	char name[NAME_SIZE], hex[2 * KEY_ID_SIZE + 1];
	uint8_t random[KEY_ID_SIZE];
	int r;

	if (getrandom(random, sizeof(random), 0) < 0)
		return error_set(err, errno, "draw a name");
	text_hex(hex, SPAN(random, sizeof(random)));
	if ((r = object_put(bucket, name_leaf(name, CHECK_FOLDER, hex), span_from(hex), err)) < 0)
		return r;
	if ((r = read_back(bucket, name, err)) < 0) {
		s3_delete(bucket->s3, name, NULL);
		return r;
	}
	if ((r = s3_delete(bucket->s3, name, err)) < 0)
		return r;
	printf("%s%s can be written, listed, read and deleted from.\n", bucket->settings.url,
	       bucket->settings.prefix);
	for (size_t i = 0; i < ring->count; i++) {
		text_hex(hex, SPAN(ring->keys[i].id, KEY_ID_SIZE));
		printf("Key %zu has the id %s%s.\n", i + 1, hex, i == 0 ? ", and is current" : "");
	}
	return 0;
}

struct tally {
	unsigned changed, unchanged, unreadable;
};

static int rekey_each(struct bucket *bucket, json_t *objects, bool parts, struct tally *tally,
		      struct error *err)
{
	const char *text;
	struct name name;
	json_t *time;

	json_object_foreach(objects, text, time) {
		int r;

		if (!name_parse(text, &name) || name.is_part != parts ||
		    text_equal(name.leaf, LEAF_USED) || text_equal(name.leaf, LEAF_CONDEMNED))
			continue;
		r = object_rekey(bucket, text, err);
		if (r == -ESTALE)
			r = object_rekey(bucket, text, err);
		if (is_unreadable(r))
			log_error("%s", err->message);
		else if (r < 0 && r != -ENOENT)
			return r;
		tally->changed += r > 0;
		tally->unchanged += r == 0;
		tally->unreadable += is_unreadable(r);
	}
	return 0;
}

int upkeep_rekey(struct bucket *bucket, struct error *err)
{
	auto_json json_t *objects = NULL;
	struct tally tally = { 0 };
	int r;

	/* Parts first: an upload takes the key of an index for that of its parts. */
	if ((r = s3_list(bucket->s3, "", MAX_OBJECTS, &objects, err)) < 0 ||
	    (r = rekey_each(bucket, objects, true, &tally, err)) < 0 ||
	    (r = rekey_each(bucket, objects, false, &tally, err)) < 0)
		return r;
	printf("Encrypted anew: %u. Under the current key already: %u.\n", tally.changed,
	       tally.unchanged);
	if (tally.unreadable > 0)
		return error_msg(err, EBADMSG, "objects that could not be read: %u",
				 tally.unreadable);
	return 0;
}

/* Leaves NULL unless the object is a manifest, and is still there. */
static int read_manifest(struct bucket *bucket, const char *text, json_t **ret, struct error *err)
{
	struct name name;
	int r;

	if (!name_parse(text, &name) || !text_equal(name.leaf, LEAF_MANIFEST))
		return 0;
	r = bucket_describe(bucket, name.namespace, name.id, ret, NULL, err);
	if (r < 0 && r != -ENOENT)
		return error_wrap(err, r, "snapshot %s of %s", name.id, name.namespace);
	return 0;
}

static int insert_by_age(json_t *manifests, json_t *manifest)
{
	size_t at = json_array_size(manifests);

	while (at > 0 && json_int(json_array_get(manifests, at - 1), "takenAt") >
				 json_int(manifest, "takenAt"))
		at--;
	return json_array_insert(manifests, at, manifest);
}

int upkeep_manifests(struct bucket *bucket, const char *namespace, json_t **ret,
		     unsigned *ret_unreadable, struct error *err)
{
	auto_free char *folder =
		text_format(SNAPSHOTS_FOLDER "%s%s", namespace ?: "", namespace ? "/" : "");
	auto_json json_t *objects = NULL, *manifests = json_array();
	unsigned unreadable = 0;
	const char *text;
	json_t *time;
	int r = folder && manifests ? s3_list(bucket->s3, folder, MAX_OBJECTS, &objects, err)
				    : error_oom(err);

	if (r < 0)
		return r;
	json_object_foreach(objects, text, time) {
		auto_json json_t *manifest = NULL;

		r = read_manifest(bucket, text, &manifest, err);
		if (is_unreadable(r)) {
			log_error("%s", err->message);
			unreadable++;
		} else if (r < 0) {
			return r;
		}
		json_object_del(manifest, "files");
		if (manifest && insert_by_age(manifests, manifest) < 0)
			return error_oom(err);
	}
	*ret = take_ptr(&manifests);
	*ret_unreadable = unreadable;
	return 0;
}

static void spare(json_t *doomed, const char *kind, const char *digest)
{
	char folder[NAME_SIZE];

	if (name_shared(kind, digest, folder, NULL) == 0)
		json_object_del(doomed, folder);
}

static void spare_shared(json_t *doomed, const json_t *manifest)
{
	json_t *files = json_at(manifest, "files"), *entry;
	const char *file;

	spare(doomed, RUNTIMES_FOLDER, json_text(manifest, "runtime"));
	json_object_foreach(files, file, entry)
		if (text_after(file, SNAPSHOT_IMAGE_PREFIX))
			spare(doomed, IMAGES_FOLDER, json_text(entry, "digest"));
}

/* Fills a set of folders. Our own clock only picks candidates: the server's decides. */
static int find_garbage(struct bucket *bucket, int64_t grace_seconds, json_t *doomed,
			struct error *err)
{
	auto_json json_t *objects = NULL;
	const char *text;
	struct name name;
	json_t *time;
	int r = s3_list(bucket->s3, "", MAX_OBJECTS, &objects, err);
	int64_t since = clock_wall_ms() / 1000 - grace_seconds;

	if (r < 0)
		return r;
	json_object_foreach(objects, text, time)
		if (name_parse(text, &name) &&
		    json_object_set(doomed, name.folder, json_true()) < 0)
			return error_oom(err);
	json_object_foreach(objects, text, time) {
		auto_json json_t *manifest = NULL;

		if (name_parse(text, &name) && folder_is_kept_by(&name, time, since))
			json_object_del(doomed, name.folder);
		if ((r = read_manifest(bucket, text, &manifest, err)) < 0)
			return error_wrap(err, r,
					  "nothing is removed while a manifest cannot be read");
		spare_shared(doomed, manifest);
	}
	return 0;
}

int upkeep_collect(struct bucket *bucket, int64_t grace_seconds, bool dry_run, struct error *err)
{
	auto_json json_t *doomed = json_object();
	int r = doomed ? find_garbage(bucket, grace_seconds, doomed, err) : error_oom(err);
	const char *folder;
	json_t *value;

	if (r < 0)
		return r;
	json_object_foreach(doomed, folder, value) {
		if (dry_run)
			printf("Would remove %s\n", folder);
		else if ((r = folder_collect(bucket, folder, grace_seconds, err)) < 0)
			return r;
		else if (r > 0)
			printf("Removed %s\n", folder);
	}
	return 0;
}
