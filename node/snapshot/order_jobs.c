#include "node/snapshot/order_jobs.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/bucket.h"
#include "node/bucket/manifest.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/shelf.h"

#include <stdio.h>
#include <sys/param.h>

/* In a snapshot's directory, once this node has uploaded it. */
#define UPLOADED "uploaded.json"
#define NOTE_VERSION 1

static int set_summary(json_t *result, const json_t *manifest, const char *digest,
		       struct error *err)
{
	json_t *summary;
	int r = shelf_summarize(manifest, digest, &summary, err);

	if (r < 0)
		return r;
	return json_object_set_new(result, "summary", summary) < 0 ? error_oom(err) : 0;
}

static int add(json_t *result, json_t *fields, struct error *err)
{
	return json_object_update_new(result, fields) < 0 ? error_oom(err) : 0;
}

static int add_record(json_t *head, int draft, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_json json_t *record = NULL;
	int r = fs_read(draft, SNAPSHOT_RECORD, SNAPSHOT_MAX_JSON, &text, err);

	if (r < 0)
		return r;
	record = json_loadb((const char *)text.data, text.len, 0, NULL);
	if (json_int(record, "version") < 1 || json_int(record, "version") > SNAPSHOT_VERSION ||
	    !shelf_is_runtime(json_text(record, "runtime")) || !json_text(record, "accelerator") ||
	    !json_is_object(json_at(record, "vm")))
		return error_msg(err, EBADMSG, "the shim's " SNAPSHOT_RECORD " is malformed");
	return add(head,
		   json_pack("{sO sO sO sb}", "runtime", json_at(record, "runtime"), "accelerator",
			     json_at(record, "accelerator"), "vm", json_at(record, "vm"),
			     "forkable", json_flag(record, "forkable")),
		   err);
}

int seal_job(const json_t *input, json_t *result, struct error *err)
{
	const char *draft = json_text(input, "draft");
	const json_t *limit = json_at(input, "maxBytes");
	bool unsent = json_flag(input, "unsent");
	struct path path = shelf_path(json_text(input, "id"), unsent ? SHELF_UNSENT : SHELF_STORED);
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];
	auto_close int hold = -1;
	int r;

	if ((r = task_enter_cgroup(err)) < 0 || (r = shelf_hold(draft, &hold, err)) < 0 ||
	    (r = add_record(json_at(input, "head"), hold, err)) < 0 ||
	    (r = manifest_seal(draft, json_at(input, "head"), digest, err)) < 0 ||
	    (r = manifest_load(draft, &manifest, digest, err)) < 0)
		return r;
	if (limit && json_int(manifest, "sizeBytes") > json_integer_value(limit))
		return error_msg(err, EDQUOT, "it has %lld bytes, and may have at most %lld",
				 json_int(manifest, "sizeBytes"), json_integer_value(limit));
	if (shelf_room() < 0)
		return shelf_no_room(err);
	if ((r = set_summary(result, manifest, digest, err)) < 0 ||
	    (r = add(result,
		     json_pack("{so sb sb}", "stamp", shelf_stamp(hold, json_at(manifest, "files")),
			       "local", true, "unsent", unsent),
		     err)) < 0)
		return r;
	return shelf_rename(snapshot_settings.snapshots, draft, path.text, 0, err);
}

static bool is_anothers(const json_t *manifest, const json_t *input)
{
	const char *namespace = json_text(input, "namespace");

	return !text_empty(namespace) && json_text(manifest, "namespace") &&
	       !text_equal(json_text(manifest, "namespace"), namespace);
}

static int inspect(const json_t *input, const char *suffix, json_t *result, struct error *err)
{
	struct path path = shelf_path(json_text(input, "id"), suffix);
	struct path note_path = path_of("%s/" UPLOADED, path.text);
	auto_json json_t *manifest = NULL, *note = json_load_file(note_path.text, 0, NULL);
	char digest[MANIFEST_DIGEST_SIZE];
	int r = manifest_load(path.text, &manifest, digest, err);

	if (r < 0)
		return r;
	if (is_anothers(manifest, input))
		return error_msg(err, EPERM, "it belongs to another namespace");
	if ((r = set_summary(result, manifest, digest, err)) < 0)
		return r;
	return add(result,
		   json_pack("{sb sb sb sI}", "local", true, "unsent", *suffix != '\0', "durable",
			     note && !*suffix, "uploadMs", json_int(note, "uploadMs")),
		   err);
}

int inspect_job(const json_t *input, json_t *result, struct error *err)
{
	struct path failed = shelf_path(json_text(input, "id"), SHELF_FAILED);
	bool capture = json_flag(input, "capture");
	auto_json json_t *note = capture ? json_load_file(failed.text, 0, NULL) : NULL;
	int r;

	if (json_text(note, "message"))
		return add(result, json_pack("{sO}", "failure", json_at(note, "message")), err);
	r = inspect(input, SHELF_STORED, result, err);
	if (r == -ENOENT && capture)
		r = inspect(input, SHELF_UNSENT, result, err);
	if (r == -EBADMSG || r == -EPROTONOSUPPORT || r == -EFBIG || r == -EPERM) {
		/* The bucket may have a better copy. */
		if (!capture && settings_have_bucket())
			return 0;
		return add(result,
			   json_pack("{so}", "failure", json_escaped(span_from(err->message))),
			   err);
	}
	return r == -ENOENT ? 0 : r;
}

int describe_job(const json_t *input, json_t *result, struct error *err)
{
	auto_with(bucket_free) struct bucket *bucket = NULL;
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];
	int r;

	if (!settings_have_bucket())
		return error_msg(err, ENODEV, "it is missing from its node, which has no bucket");
	/* The code of a missing setting must not pass for that of a missing snapshot. */
	if (bucket_open(snapshot_settings.bucket, &bucket, err) < 0)
		return -EINVAL;
	r = bucket_describe(bucket, json_text(input, "namespace"), json_text(input, "id"),
			    &manifest, digest, err);
	if (r == -ENOENT)
		return error_msg(err, r, "it is missing from its node and from the bucket");
	if (r < 0 || (r = set_summary(result, manifest, digest, err)) < 0)
		return r;
	return add(result, json_pack("{sb}", "durable", true), err);
}

static int upload(const char *path, struct error *err)
{
	auto_with(bucket_free) struct bucket *bucket = NULL;
	auto_json json_t *manifest = NULL, *summary = NULL;
	char digest[MANIFEST_DIGEST_SIZE];
	auto_close int hold = -1;
	struct path root;
	int r;

	if ((r = manifest_load(path, &manifest, digest, err)) < 0 ||
	    (r = shelf_summarize(manifest, digest, &summary, err)) < 0 ||
	    (r = bucket_open(snapshot_settings.bucket, &bucket, err)) < 0)
		return r;
	root = shelf_runtime_path(json_text(summary, "runtime"));
	r = shelf_hold(root.text, &hold, err);
	if (r < 0 && r != -ENOENT) /* a retired root is gone, and the disks are still of use */
		return r;
	return bucket_upload(bucket, path, r < 0 ? NULL : root.text, err);
}

int upload_job(const json_t *input, json_t *result, struct error *err)
{
	const char *id = json_text(input, "id");
	struct path stored = shelf_path(id, SHELF_STORED), unsent = shelf_path(id, SHELF_UNSENT);
	/* An earlier attempt may have been killed just after the rename. */
	bool renames = json_flag(input, "unsent") && !shelf_has(id);
	const char *path = renames ? unsent.text : stored.text;
	int64_t began_ms = clock_monotonic_ms();
	auto_json json_t *note = NULL;
	auto_close int hold = -1;
	int r;

	if ((r = task_enter_cgroup(err)) < 0 || (r = shelf_hold(path, &hold, err)) < 0 ||
	    (r = upload(path, err)) < 0)
		return error_wrap(err, r, "upload to the bucket");
	note = json_pack("{si sI}", "version", NOTE_VERSION, "uploadMs",
			 (json_int_t)MAX(clock_monotonic_ms() - began_ms, 1));
	shelf_write(path, UPLOADED, note, NULL); /* without it, a restart asks the bucket */
	if (renames &&
	    (r = shelf_rename(snapshot_settings.snapshots, path, stored.text, 0, err)) < 0)
		return r;
	return add(result, take_ptr(&note), err);
}

static int remove_own(const json_t *input, const char *suffix, struct error *err)
{
	struct path path = shelf_path(json_text(input, "id"), suffix);
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];

	if (manifest_load(path.text, &manifest, digest, NULL) == 0 && is_anothers(manifest, input))
		return 0;
	return shelf_remove(path.text, err);
}

/* None of these counts as a snapshot, and the collector takes what is missed here. */
static void remove_scraps(const char *id)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, snapshot_settings.snapshots);
	struct dirent *found;

	while (dir && (found = fs_next(dir))) {
		const char *suffix = text_after(found->d_name, id);
		struct path path;

		if (!text_after(suffix, ".") || text_equal(suffix, SHELF_UNSENT) ||
		    text_equal(suffix, SHELF_FAILED))
			continue;
		path = shelf_path(id, suffix);
		shelf_remove(path.text, NULL);
	}
}

int discard_job(const json_t *input, UNUSED json_t *result, struct error *err)
{
	const char *id = json_text(input, "id");
	struct path name = path_of("%s" SHELF_FAILED, id), failed = shelf_path(id, SHELF_FAILED);
	auto_json json_t *note =
		json_pack("{si sO}", "version", NOTE_VERSION, "message", json_at(input, "failure"));
	int r;

	remove_scraps(id);
	if ((r = remove_own(input, SHELF_UNSENT, err)) < 0 ||
	    (r = remove_own(input, SHELF_STORED, err)) < 0)
		return r;
	/* It only stops a restarted daemon from trying again, so a full disk may refuse it. */
	if (note)
		shelf_write(snapshot_settings.snapshots, name.text, note, NULL);
	else
		unlink(failed.text);
	return 0;
}

int erase_job(const json_t *input, UNUSED json_t *result, struct error *err)
{
	auto_with(bucket_free) struct bucket *bucket = NULL;
	int r;

	if (!settings_have_bucket())
		return 0;
	if ((r = bucket_open(snapshot_settings.bucket, &bucket, err)) < 0)
		return r;
	return bucket_delete(bucket, json_text(input, "namespace"), json_text(input, "id"), err);
}
