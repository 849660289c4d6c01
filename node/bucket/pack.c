#include "node/bucket/pack.h"

#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/manifest.h"

#include <inttypes.h>
#include <sys/param.h>

int pack_add(struct pack *pack, const char *path, const json_t *entry, mode_t mode,
	     struct error *err)
{
	struct pack_file file = { .path = path, .mode = mode }, *files;
	size_t at = pack->count;

	if (!manifest_entry_parse(entry, &file.summary))
		return error_msg(err, EBADMSG, "the entry of the file %s is malformed", path);
	if (!(files = reallocarray(pack->files, pack->count + 1, sizeof(*files))))
		return error_oom(err);
	for (; at > 0 && strcmp(files[at - 1].path, path) > 0; at--)
		files[at] = files[at - 1];
	files[at] = file;
	pack->files = files;
	pack->count++;
	pack->blocks += file.summary.blocks;
	return 0;
}

void pack_done(struct pack *pack)
{
	free(take_ptr(&pack->files));
	pack->count = pack->blocks = 0;
}

static uint64_t count_parts(const struct pack *pack)
{
	return howmany(pack->blocks, PART_RECORDS);
}

static int verify(const struct pack *pack, struct error *err)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < pack->count; i++)
		r = manifest_verify_file(pack->dirfd, pack->files[i].path, &pack->files[i].summary,
					 err);
	return r;
}

bool pack_is_listed(const struct pack *pack, const json_t *objects)
{
	char name[NAME_SIZE];

	for (uint64_t part = 0; part < count_parts(pack); part++)
		if (!json_at(objects, name_part(name, pack->folder, pack->digest, part)))
			return false;
	return true;
}

/* ---- Up ---- */

struct upload {
	struct bucket *bucket;
	const struct pack *pack;
	const json_t *objects;
	uint8_t *records;
	size_t filled;
	uint64_t part;
};

static int send_part(struct upload *upload, struct error *err)
{
	struct span content = SPAN(upload->records, upload->filled * SPARSE_RECORD);
	char name[NAME_SIZE];

	name_part(name, upload->pack->folder, upload->pack->digest, upload->part++);
	upload->filled = 0;
	if (json_at(upload->objects, name)) {
		int r = object_key_index(upload->bucket, name, err);

		if (r <= 0 && r != -ENOENT && r != -EBADMSG && r != -ENOKEY)
			return r;
	}
	return object_put(upload->bucket, name, content, err);
}

static int send_file(struct upload *upload, const struct pack_file *file, struct error *err)
{
	struct sparse_reader reader = { .size = file->summary.size };
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(upload->pack->dirfd, file->path, O_RDONLY, &fd, &st, err);

	reader.fd = fd;
	while (r == 0) {
		r = sparse_read(&reader, upload->records + upload->filled * SPARSE_RECORD,
				(int)(PART_RECORDS - upload->filled));
		if (r < 0)
			return error_set(err, r, "read %s", file->path);
		upload->filled += r;
		if (upload->filled < PART_RECORDS)
			return 0;
		r = send_part(upload, err);
	}
	return r;
}

int pack_upload(struct bucket *bucket, const struct pack *pack, const json_t *objects,
		struct error *err)
{
	auto_free uint8_t *records = malloc(OBJECT_MAX);
	struct upload upload = { bucket, pack, objects, .records = records };
	/* Damage must not become durable, least of all in what other snapshots will rely on. */
	int r = records ? verify(pack, err) : error_oom(err);

	for (size_t i = 0; r == 0 && i < pack->count; i++)
		r = send_file(&upload, &pack->files[i], err);
	return r == 0 && upload.filled > 0 ? send_part(&upload, err) : r;
}

/* ---- Down ---- */

/* Holds the number of parts that are written. It is not synced: the files are verified anyway. */
static void name_progress(const struct pack *pack, char ret[NAME_SIZE])
{
	text_print(ret, NAME_SIZE, SNAPSHOT_MANIFEST ".%.16s", pack->digest);
}

/* A file with a second link may be in use, so it is never written to. */
static uint64_t parts_done(const struct pack *pack, const char *progress)
{
	auto_buf struct buf text = { 0 };
	uint64_t done;
	struct stat st;

	if (fs_read(pack->dirfd, progress, 32, &text, NULL) < 0 ||
	    text_to_uint(buf_span(&text), count_parts(pack), &done) < 0)
		return 0;
	for (size_t i = 0; i < pack->count; i++)
		if (fstatat(pack->dirfd, pack->files[i].path, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(st.st_mode) || st.st_nlink != 1)
			return 0;
	return done;
}

static int create_files(const struct pack *pack, struct error *err)
{
	for (size_t i = 0; i < pack->count; i++) {
		const struct pack_file *file = &pack->files[i];
		auto_close int fd = -1;

		unlinkat(pack->dirfd, file->path, 0);
		fd = openat(pack->dirfd, file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd < 0 || ftruncate(fd, (off_t)file->summary.size) < 0)
			return error_set(err, errno, "create %s", file->path);
	}
	return 0;
}

static int write_records(int dirfd, const struct pack_file *file, struct span records,
			 struct error *err)
{
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(dirfd, file->path, O_WRONLY, &fd, &st, err);

	if (r < 0)
		return r;
	if ((r = sparse_write(fd, file->summary.size, records)) < 0)
		return error_set(err, r, "write %s", file->path);
	/* The disk writes while we fetch. */
	sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	return 0;
}

static int fetch_part(struct bucket *bucket, const struct pack *pack, uint64_t part,
		      struct buf *content, struct error *err)
{
	uint64_t skip = part * PART_RECORDS;
	struct span rest, records;
	char name[NAME_SIZE];
	int r = object_get(bucket, name_part(name, pack->folder, pack->digest, part), content, err);

	if (r == -ENOENT)
		return error_msg(err, EBADMSG, "the bucket's object %s is missing", name);
	if (r < 0)
		return r;
	rest = buf_span(content);
	if (rest.len != MIN(pack->blocks - skip, PART_RECORDS) * SPARSE_RECORD)
		return error_msg(err, EBADMSG, "the bucket's object %s has the wrong length", name);
	for (const struct pack_file *file = pack->files; rest.len > 0; file++) {
		if (skip >= file->summary.blocks) {
			skip -= file->summary.blocks;
			continue;
		}
		records = SPAN(rest.ptr,
			       MIN(rest.len, (file->summary.blocks - skip) * SPARSE_RECORD));
		span_take(&rest, records.len, NULL);
		skip = 0;
		if ((r = write_records(pack->dirfd, file, records, err)) < 0)
			return r;
	}
	return 0;
}

static int fetch_from(struct bucket *bucket, const struct pack *pack, uint64_t first,
		      const char *progress, struct error *err)
{
	auto_buf struct buf content = { 0 };
	int r = 0;

	if (first == 0) {
		unlinkat(pack->dirfd, progress, 0);
		r = create_files(pack, err);
	}
	for (uint64_t part = first; r == 0 && part < count_parts(pack); part++) {
		char done[32];

		text_print(done, sizeof(done), "%" PRIu64, part + 1);
		if ((r = fetch_part(bucket, pack, part, &content, err)) == 0)
			r = fs_replace(pack->dirfd, progress, span_from(done), 0600, err);
	}
	return r;
}

static int settle(int dirfd, const struct pack_file *file, struct error *err)
{
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(dirfd, file->path, O_RDONLY, &fd, &st, err);

	if (r == 0 && (fchmod(fd, file->mode) < 0 || fsync(fd) < 0))
		return error_set(err, errno, "sync %s", file->path);
	return r;
}

int pack_download(struct bucket *bucket, const struct pack *pack, struct error *err)
{
	char progress[NAME_SIZE];
	uint64_t first;
	int r = verify(pack, err);

	name_progress(pack, progress);
	if (r == -EBADMSG && (first = parts_done(pack, progress)) > 0) {
		if ((r = fetch_from(bucket, pack, first, progress, err)) < 0)
			return r;
		r = verify(pack, err);
	}
	/* Also when a power cut took some of what the earlier attempt wrote. */
	if (r == -EBADMSG && (r = fetch_from(bucket, pack, 0, progress, err)) == 0)
		r = verify(pack, err);
	for (size_t i = 0; r == 0 && i < pack->count; i++)
		r = settle(pack->dirfd, &pack->files[i], err);
	if (r == 0)
		unlinkat(pack->dirfd, progress, 0);
	return r;
}
