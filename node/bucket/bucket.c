#include "node/bucket/bucket.h"

#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/folder.h"
#include "node/bucket/manifest.h"
#include "node/bucket/pack.h"
#include "node/bucket/shared.h"

/* Any key at all counts, so that a mistake gives errors rather than snapshots with no copy. */
bool bucket_is_configured(const char *settings_directory)
{
	auto_with(closedir) DIR *dir = opendir(settings_directory);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir)))
		if (entry->d_name[0] != '.')
			return true;
	return false;
}

int bucket_open(const char *settings_directory, struct bucket **ret, struct error *err)
{
	auto_with(bucket_free) struct bucket *bucket = calloc(1, sizeof(*bucket));
	int r;

	if (!bucket)
		return error_oom(err);
	if ((r = bucket_settings_read(settings_directory, &bucket->settings, err)) < 0 ||
	    (r = s3_new(&bucket->settings, &bucket->s3, err)) < 0)
		return r;
	*ret = take_ptr(&bucket);
	return 0;
}

void bucket_free(struct bucket *bucket)
{
	if (!bucket)
		return;
	s3_free(bucket->s3);
	bucket_settings_done(&bucket->settings);
	buf_done(&bucket->compressed);
	buf_done(&bucket->encrypted);
	free(bucket);
}

/* All of a snapshot's files but its images. */
static int pack_snapshot(struct pack *pack, struct span text, const json_t *manifest,
			 struct error *err)
{
	json_t *files = json_at(manifest, "files"), *entry;
	const char *file;
	int r;

	digest_of(text, pack->digest);
	json_object_foreach(files, file, entry)
		if (!text_after(file, SNAPSHOT_IMAGE_PREFIX) &&
		    (r = pack_add(pack, file, entry, MANIFEST_FILE_MODE, err)) < 0)
			return r;
	return name_snapshot(json_text(manifest, "namespace"), json_text(manifest, "id"),
			     pack->folder, err);
}

static int move_images(struct bucket *bucket, int dirfd, const json_t *manifest,
		       __typeof__(shared_upload_image) *move, struct error *err)
{
	json_t *files = json_at(manifest, "files"), *entry;
	const char *file;
	int r;

	json_object_foreach(files, file, entry)
		if (text_after(file, SNAPSHOT_IMAGE_PREFIX) &&
		    (r = move(bucket, dirfd, file, entry, err)) < 0)
			return r;
	return 0;
}

int bucket_upload(struct bucket *bucket, const char *directory, const char *runtime_root,
		  struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_json json_t *manifest = NULL, *objects = NULL;
	auto_pack struct pack pack = { .dirfd = fd };
	auto_buf struct buf text = { 0 };
	char name[NAME_SIZE];
	int r;

	if (fd < 0)
		return error_set(err, errno, "open %s", directory);
	if ((r = fs_read(fd, SNAPSHOT_MANIFEST, SNAPSHOT_MAX_JSON, &text, err)) < 0 ||
	    (r = manifest_parse(buf_span(&text), &manifest, err)) < 0 ||
	    (r = pack_snapshot(&pack, buf_span(&text), manifest, err)) < 0 ||
	    (r = shared_upload_runtime(bucket, json_text(manifest, "runtime"), runtime_root, err)) <
		    0 ||
	    (r = move_images(bucket, fd, manifest, shared_upload_image, err)) < 0 ||
	    (r = folder_claim(bucket, pack.folder, &objects, err)) < 0 ||
	    (r = pack_upload(bucket, &pack, objects, err)) < 0)
		return r;
	return object_put(bucket, name_leaf(name, pack.folder, LEAF_MANIFEST), buf_span(&text),
			  err);
}

static int fetch_manifest(struct bucket *bucket, const char *namespace, const char *id,
			  struct buf *text, json_t **ret, struct error *err)
{
	char folder[NAME_SIZE], name[NAME_SIZE];
	auto_json json_t *manifest = NULL;
	int r = name_snapshot(namespace, id, folder, err);

	if (r < 0)
		return r;
	r = object_get(bucket, name_leaf(name, folder, LEAF_MANIFEST), text, err);
	if (r == -ENOENT)
		return error_msg(err, r, "the bucket has no snapshot %s in the namespace %s", id,
				 namespace);
	if (r < 0 || (r = manifest_parse(buf_span(text), &manifest, err)) < 0)
		return r;
	if (!text_equal(json_text(manifest, "namespace"), namespace) ||
	    !text_equal(json_text(manifest, "id"), id))
		return error_msg(err, EBADMSG, "%s is the manifest of another snapshot", name);
	*ret = take_ptr(&manifest);
	return 0;
}

int bucket_describe(struct bucket *bucket, const char *namespace, const char *id, json_t **ret,
		    char *ret_digest, struct error *err)
{
	auto_buf struct buf text = { 0 };
	int r = fetch_manifest(bucket, namespace, id, &text, ret, err);

	if (r == 0 && ret_digest)
		digest_of(buf_span(&text), ret_digest);
	return r;
}

int bucket_download(struct bucket *bucket, const char *namespace, const char *id,
		    const char *directory, struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_pack struct pack pack = { .dirfd = fd };
	auto_json json_t *manifest = NULL;
	auto_buf struct buf text = { 0 };
	int r;

	/* -ENOENT would say that the snapshot is not there. */
	if (fd < 0)
		return error_with(err, EIO, errno_text(errno), "open %s", directory);
	if ((r = fetch_manifest(bucket, namespace, id, &text, &manifest, err)) < 0 ||
	    (r = pack_snapshot(&pack, buf_span(&text), manifest, err)) < 0 ||
	    (r = pack_download(bucket, &pack, err)) < 0 ||
	    (r = move_images(bucket, fd, manifest, shared_download_image, err)) < 0)
		return r;
	return manifest_write(fd, buf_span(&text), err);
}

int bucket_delete(struct bucket *bucket, const char *namespace, const char *id, struct error *err)
{
	char folder[NAME_SIZE];
	int r = name_snapshot(namespace, id, folder, err);

	return r < 0 ? r : folder_delete(bucket, folder, err);
}
