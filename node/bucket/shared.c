#include "node/bucket/shared.h"

#include "lib/fs.h"
#include "lib/text.h"
#include "node/bucket/folder.h"
#include "node/bucket/manifest.h"
#include "node/bucket/pack.h"
#include "node/bucket/tree.h"

/*
 * Claims the folder, and fetches its index. That is left empty unless it is under the current key,
 * so that a new snapshot never needs an older one.
 */
static int look_up(struct bucket *bucket, const char *folder, json_t **ret_objects,
		   struct buf *index, struct error *err)
{
	char name[NAME_SIZE];
	int r = folder_claim(bucket, folder, ret_objects, err);

	if (r < 0 || !json_at(*ret_objects, name_leaf(name, folder, LEAF_INDEX)))
		return r;
	r = object_get(bucket, name, index, err);
	/* To replace it would take it from the snapshots that are under that key. */
	if (r == -ENOKEY)
		return error_wrap(err, r, "add the missing key, or use another prefix");
	if (r < 0 && r != -ENOENT && r != -EBADMSG)
		return r;
	if (r != 0)
		buf_done(index);
	return 0;
}

static int store(struct bucket *bucket, const struct pack *pack, const json_t *objects,
		 const char *index, struct error *err)
{
	char name[NAME_SIZE];
	int r = pack_upload(bucket, pack, objects, err);

	if (r < 0)
		return r;
	return object_put(bucket, name_leaf(name, pack->folder, LEAF_INDEX), span_from(index), err);
}

static int pack_image(struct pack *pack, const char *file, const json_t *entry, struct error *err)
{
	int r = pack_add(pack, file, entry, MANIFEST_FILE_MODE, err);

	if (r < 0)
		return r;
	memcpy(pack->digest, pack->files[0].summary.digest, DIGEST_SIZE);
	return name_shared(IMAGES_FOLDER, pack->digest, pack->folder, err);
}

int shared_upload_image(struct bucket *bucket, int dirfd, const char *file, const json_t *entry,
			struct error *err)
{
	auto_pack struct pack pack = { .dirfd = dirfd };
	auto_buf struct buf index = { 0 };
	auto_json json_t *objects = NULL;
	auto_free char *text = NULL;
	int r;

	if ((r = pack_image(&pack, file, entry, err)) < 0 ||
	    (r = look_up(bucket, pack.folder, &objects, &index, err)) < 0)
		return r;
	if (index.len > 0 && pack_is_listed(&pack, objects))
		return 0;
	text = json_dumps(entry, JSON_COMPACT | JSON_SORT_KEYS);
	return text ? store(bucket, &pack, objects, text, err) : error_oom(err);
}

int shared_download_image(struct bucket *bucket, int dirfd, const char *file, const json_t *entry,
			  struct error *err)
{
	auto_pack struct pack pack = { .dirfd = dirfd };
	int r = pack_image(&pack, file, entry, err);

	return r < 0 ? r : pack_download(bucket, &pack, err);
}

/* Replaces the pack's files, whose paths then point into *index. That is replaced too. */
static int pack_runtime(struct pack *pack, struct span text, json_t **index, struct error *err)
{
	json_t *files, *entry;
	const char *path;
	int r;

	pack_done(pack);
	json_decref(*index);
	*index = json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
	if ((r = tree_check(*index, err)) < 0)
		return r;
	digest_of(text, pack->digest);
	files = json_at(*index, "files");
	json_object_foreach(files, path, entry)
		if ((r = pack_add(pack, path, entry, json_int(entry, "mode"), err)) < 0)
			return r;
	return 0;
}

static int open_runtime(const char *directory, const char *id, int *ret_fd, struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_buf struct buf found = { 0 };

	if (fd < 0)
		return error_set(err, errno, "open %s", directory);
	if (fs_read(fd, "id", DIGEST_SIZE, &found, NULL) < 0 ||
	    !span_equal(buf_span(&found), span_from(id)))
		return error_msg(err, EINVAL, "%s is not the runtime root %s", directory, id);
	*ret_fd = take_fd(&fd);
	return 0;
}

int shared_upload_runtime(struct bucket *bucket, const char *id, const char *directory,
			  struct error *err)
{
	auto_json json_t *objects = NULL, *index = NULL, *local = NULL;
	auto_buf struct buf stored = { 0 };
	auto_pack struct pack pack = { 0 };
	auto_free char *text = NULL;
	auto_close int fd = -1;
	int r;

	if ((r = name_shared(RUNTIMES_FOLDER, id, pack.folder, err)) < 0 ||
	    (r = look_up(bucket, pack.folder, &objects, &stored, err)) < 0 || !directory)
		return r;
	if (stored.len > 0) {
		r = pack_runtime(&pack, buf_span(&stored), &index, err);
		if (r < 0 || pack_is_listed(&pack, objects))
			return r;
	}
	if ((r = open_runtime(directory, id, &fd, err)) < 0 ||
	    (r = tree_describe(fd, &local, err)) < 0)
		return r;
	if (!(text = json_dumps(local, JSON_COMPACT | JSON_SORT_KEYS)))
		return error_oom(err);
	pack.dirfd = fd;
	r = pack_runtime(&pack, span_from(text), &index, err);
	return r < 0 ? r : store(bucket, &pack, objects, text, err);
}

int bucket_download_runtime(struct bucket *bucket, const char *runtime_id, const char *directory,
			    struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_pack struct pack pack = { .dirfd = fd };
	auto_buf struct buf text = { 0 };
	auto_json json_t *index = NULL;
	char name[NAME_SIZE];
	int r;

	if (fd < 0)
		return error_with(err, EIO, errno_text(errno), "open %s", directory);
	if ((r = name_shared(RUNTIMES_FOLDER, runtime_id, pack.folder, err)) < 0)
		return r;
	r = object_get(bucket, name_leaf(name, pack.folder, LEAF_INDEX), &text, err);
	if (r == -ENOENT)
		return error_msg(err, r, "the bucket has no runtime root %s", runtime_id);
	if (r < 0 || (r = pack_runtime(&pack, buf_span(&text), &index, err)) < 0 ||
	    (r = tree_lay_out(fd, index, err)) < 0 || (r = pack_download(bucket, &pack, err)) < 0)
		return r;
	return syncfs(fd) < 0 ? error_set(err, errno, "sync %s", directory) : 0;
}
