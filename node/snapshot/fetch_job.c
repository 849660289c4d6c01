#include "node/snapshot/fetch_job.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/bucket.h"
#include "node/bucket/manifest.h"
#include "node/snapshot/fit.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/shelf.h"
#include "node/store.h"

#include <stdio.h>
#include <sys/param.h>

struct fetch {
	const json_t *wish;
	struct path path;
	struct bucket *bucket; /* once it is needed */
	int hold;
	json_t *manifest, *summary, *stamp;
};

static void fetch_done(struct fetch *fetch)
{
	if (fetch->bucket)
		bucket_free(take_ptr(&fetch->bucket));
	close_fd(&fetch->hold);
	json_decref(take_ptr(&fetch->manifest));
	json_decref(take_ptr(&fetch->summary));
	json_decref(take_ptr(&fetch->stamp));
}

static int check_fit(struct fetch *fetch, const char *digest, struct error *err)
{
	int r = shelf_summarize(fetch->manifest, digest, &fetch->summary, err);

	return r < 0 ? r : fit_check(fetch->summary, fetch->wish, err);
}

static int verify_local(struct fetch *fetch, struct error *err)
{
	char digest[MANIFEST_DIGEST_SIZE];
	int r;

	if ((r = shelf_hold(fetch->path.text, &fetch->hold, err)) < 0 ||
	    (r = manifest_load(fetch->path.text, &fetch->manifest, digest, err)) < 0 ||
	    (r = check_fit(fetch, digest, err)) < 0)
		return r;
	/* First, so that a change while the files are hashed shows later. */
	fetch->stamp = shelf_stamp(fetch->hold, json_at(fetch->manifest, "files"));
	return manifest_verify(fetch->path.text, fetch->manifest, err);
}

static void borrow_from(const char *other, json_t *wanted, int draft)
{
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];
	const char *theirs, *ours;
	json_t *has, *needs;

	if (manifest_load(other, &manifest, digest, NULL) < 0)
		return;
	json_object_foreach(json_at(manifest, "files"), theirs, has) {
		struct path source = path_of("%s/%s", other, theirs);

		json_object_foreach(wanted, ours, needs) {
			if (text_after(theirs, SNAPSHOT_IMAGE_PREFIX) &&
			    text_after(ours, SNAPSHOT_IMAGE_PREFIX) && json_equal(has, needs) &&
			    linkat(AT_FDCWD, source.text, draft, ours, 0) == 0)
				break;
		}
	}
}

/* The download verifies what it finds, and replaces it if need be. Forks share the pages too. */
static void borrow_images(const json_t *manifest, int draft)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, snapshot_settings.snapshots);
	struct dirent *found;

	while (dir && (found = fs_next(dir))) {
		struct path other = shelf_path(found->d_name, SHELF_STORED);

		if (shelf_is_id(found->d_name))
			borrow_from(other.text, json_at(manifest, "files"), draft);
	}
}

static int64_t bytes_to_come(const json_t *manifest, int draft)
{
	struct sparse_summary file;
	int64_t bytes = 0;
	const char *name;
	json_t *entry;

	json_object_foreach(json_at(manifest, "files"), name, entry) {
		struct stat st;
		int64_t present = fstatat(draft, name, &st, 0) == 0 ? st.st_blocks * S_BLKSIZE : 0;

		if (manifest_entry_parse(entry, &file))
			bytes += MAX((int64_t)file.blocks * SPARSE_BLOCK - present, 0);
	}
	return bytes;
}

/* A damaged copy changes places with the good one, and the collector takes it from there. */
static int shelve(const char *draft, const char *path, struct error *err)
{
	bool replaces = access(path, F_OK) == 0;
	int r = shelf_rename(snapshot_settings.snapshots, draft, path,
			     replaces ? RENAME_EXCHANGE : 0, err);

	if (r == 0 && replaces)
		shelf_remove(draft, NULL);
	return r;
}

static int download(struct fetch *fetch, struct error *err)
{
	const char *id = json_text(fetch->wish, "id");
	const char *namespace = json_text(fetch->wish, "namespace");
	/* The name is the same each time, so that an attempt goes on from the last. */
	struct path draft =
		path_of("%s/%s.%s" SHELF_PARTIAL, snapshot_settings.snapshots, id, namespace);
	auto_json json_t *arrived = NULL;
	char digest[MANIFEST_DIGEST_SIZE];
	int r;

	if ((r = bucket_open(snapshot_settings.bucket, &fetch->bucket, err)) < 0)
		return r;
	r = bucket_describe(fetch->bucket, namespace, id, &fetch->manifest, digest, err);
	if (r == -ENOENT)
		return error_msg(err, r, "it is missing from this node and from the bucket");
	if (r < 0 || (r = check_fit(fetch, digest, err)) < 0 ||
	    (r = fs_make_dirs(AT_FDCWD, draft.text, 0700, err)) < 0 ||
	    (r = shelf_hold(draft.text, &fetch->hold, err)) < 0)
		return r;
	borrow_images(fetch->manifest, fetch->hold);
	if (bytes_to_come(fetch->manifest, fetch->hold) > shelf_room())
		return shelf_no_room(err);
	r = bucket_download(fetch->bucket, namespace, id, draft.text, err);
	/* Others have counted on the same room. */
	if (r == -ENOSPC || shelf_room() < 0) {
		fs_remove_tree(AT_FDCWD, draft.text, NULL);
		return shelf_no_room(err);
	}
	if (r < 0 || (r = manifest_load(draft.text, &arrived, digest, err)) < 0)
		return r;
	if (!text_equal(digest, json_text(fetch->wish, "digest")))
		return error_msg(err, EBADMSG, "it was altered while it was downloaded");
	fetch->stamp = shelf_stamp(fetch->hold, json_at(arrived, "files"));
	return shelve(draft.text, fetch->path.text, err);
}

static int obtain(struct fetch *fetch, struct error *err)
{
	int r = verify_local(fetch, err);
	struct error local;

	if (r != -ENOENT && r != -EBADMSG && r != -EFBIG && r != -EIO)
		return r;
	if (!settings_have_bucket())
		return r == -ENOENT ? error_msg(err, r,
						"it is missing from this node, which has no bucket")
				    : r;
	local = *err;
	fetch_done(fetch);
	r = download(fetch, err);
	if (r == -ENOENT && local.code != ENOENT)
		return error_msg(err, local.code, "%s", local.message);
	return r < 0 && local.code != ENOENT
		       ? error_wrap(err, r, "%s, and from the bucket", local.message)
		       : r;
}

static int install_runtime(struct fetch *fetch, struct error *err)
{
	const char *runtime = json_text(fetch->summary, "runtime");
	struct path root = shelf_runtime_path(runtime);
	struct path draft = path_of("%s.%lld-%d" STORE_DRAFT_SUFFIX, root.text,
				    (long long)clock_wall_ms(), getpid());
	auto_close int hold = -1;
	int r = shelf_hold(root.text, &hold, err);

	if (r != -ENOENT)
		return r;
	if (!settings_have_bucket())
		return error_msg(err, r,
				 "its runtime %.12s is missing from this node, which has no bucket",
				 runtime);
	if (!fetch->bucket && (r = bucket_open(snapshot_settings.bucket, &fetch->bucket, err)) < 0)
		return r;
	if (mkdir(draft.text, 0755) < 0 || chmod(draft.text, 0755) < 0)
		return error_set(err, errno, "create %s", draft.text);
	if ((r = shelf_hold(draft.text, &hold, err)) < 0)
		return r;
	if ((r = bucket_download_runtime(fetch->bucket, runtime, draft.text, err)) == 0)
		r = shelf_rename(snapshot_settings.runtimes, draft.text, root.text, 0, err);
	if (r < 0)
		fs_remove_tree(AT_FDCWD, draft.text, NULL);
	/* The job for another snapshot may have been quicker. */
	return r < 0 && r != -ENOTEMPTY ? error_wrap(err, r, "install its runtime %.12s", runtime)
					: 0;
}

int fetch_job(const json_t *input, json_t *result, struct error *err)
{
	__attribute__((cleanup(fetch_done))) struct fetch fetch = {
		.wish = input, .path = shelf_path(json_text(input, "id"), SHELF_STORED), .hold = -1
	};
	int r;

	if ((r = task_enter_cgroup(err)) < 0 || (r = obtain(&fetch, err)) < 0 ||
	    (!json_flag(input, "disksOnly") && (r = install_runtime(&fetch, err)) < 0))
		return r;
	if (json_object_set(result, "summary", fetch.summary) < 0 ||
	    json_object_set(result, "stamp", fetch.stamp) < 0)
		return error_oom(err);
	return 0;
}
