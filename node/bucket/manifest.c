#include "node/bucket/manifest.h"

#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/xattr.h>

#define WRITER_POLL_MS 5
#define WRITER_WAIT_MS (30 * 1000)
#define MAX_FILES 1024
#define MAX_NAME 64
#define MAX_FILE_SIZE (1ULL << 50)

/* An image is in many snapshots and never changes, so its inode remembers its entry. */
#define MEMO_ATTRIBUTE "user.sunaba.entry.1"
#define MEMO_SIZE 256

static bool is_file_name(const char *name)
{
	size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-");

	return len > 0 && len <= MAX_NAME && !name[len] && name[0] != '.' &&
	       !text_after(name, SNAPSHOT_MANIFEST);
}

json_t *manifest_entry(const struct sparse_summary *summary)
{
	return json_pack("{sIsIss}", "size", (json_int_t)summary->size, "blocks",
			 (json_int_t)summary->blocks, "digest", summary->digest);
}

bool manifest_entry_parse(const json_t *entry, struct sparse_summary *ret)
{
	uint64_t size = json_int(entry, "size"), blocks = json_int(entry, "blocks");
	const char *digest = json_text(entry, "digest");

	if (!json_is_integer(json_at(entry, "size")) ||
	    !json_is_integer(json_at(entry, "blocks")) || size > MAX_FILE_SIZE ||
	    blocks > howmany(size, SPARSE_BLOCK) || !digest_is_valid(digest))
		return false;
	*ret = (struct sparse_summary){ .size = size, .blocks = blocks };
	memcpy(ret->digest, digest, DIGEST_SIZE);
	return true;
}

static json_int_t modified_ns(const struct stat *st)
{
	return (json_int_t)(st->st_mtim.tv_sec * 1000000000ULL + st->st_mtim.tv_nsec);
}

static bool recall(int fd, const struct stat *st, struct sparse_summary *ret)
{
	char text[MEMO_SIZE];
	ssize_t len = fgetxattr(fd, MEMO_ATTRIBUTE, text, sizeof(text));
	auto_json json_t *memo = len > 0 ? json_loadb(text, len, 0, NULL) : NULL;

	return json_int(memo, "modified") == modified_ns(st) &&
	       json_int(memo, "entry", "size") == st->st_size &&
	       manifest_entry_parse(json_at(memo, "entry"), ret);
}

/* A filesystem without attributes only costs time. */
static void remember(int fd, const struct stat *st, const struct sparse_summary *summary)
{
	auto_json json_t *memo =
		json_pack("{sIso}", "modified", modified_ns(st), "entry", manifest_entry(summary));
	auto_free char *text = json_dumps(memo, JSON_COMPACT);

	if (text)
		fsetxattr(fd, MEMO_ATTRIBUTE, text, strlen(text), 0);
}

/*
 * The VMM wrote some of these, and one that has been taken over could go on, under every fork. The
 * kernel grants a read lease only when no descriptor or mapping can write to the file.
 */
static int await_last_writer(int fd, const char *name, struct error *err)
{
	for (int waited_ms = 0; fcntl(fd, F_SETLEASE, F_RDLCK) < 0; waited_ms += WRITER_POLL_MS) {
		if (errno == EINVAL) /* leases are turned off */
			return 0;
		if (errno != EAGAIN)
			return error_set(err, errno, "see who writes to %s", name);
		if (waited_ms >= WRITER_WAIT_MS)
			return error_msg(err, EBUSY, "the VMM keeps %s open for writing", name);
		usleep(WRITER_POLL_MS * 1000);
	}
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return 0;
}

static int seal_file(int dirfd, const char *name, struct sparse_summary *ret, struct error *err)
{
	bool image = text_after(name, SNAPSHOT_IMAGE_PREFIX);
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(dirfd, name, O_RDONLY, &fd, &st, err);

	if (r == 0 && !image)
		r = await_last_writer(fd, name, err);
	if (r < 0)
		return r;
	if (fstat(fd, &st) < 0)
		return error_set(err, errno, "inspect %s", name);
	if ((st.st_mode & ALLPERMS) != MANIFEST_FILE_MODE && fchmod(fd, MANIFEST_FILE_MODE) < 0)
		return error_set(err, errno, "make %s read-only", name);
	/* The disk writes while we hash. */
	sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	if (!image || !recall(fd, &st, ret)) {
		if ((r = sparse_summarize(fd, st.st_size, ret)) < 0)
			return error_set(err, r, "read %s", name);
		if (image)
			remember(fd, &st, ret);
	}
	return fsync(fd) < 0 ? error_set(err, errno, "sync %s", name) : 0;
}

int manifest_write(int dirfd, struct span text, struct error *err)
{
	return fs_replace_durably(dirfd, SNAPSHOT_MANIFEST, text, MANIFEST_FILE_MODE, err);
}

int manifest_seal(const char *directory, const json_t *head, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, directory);
	auto_json json_t *manifest = NULL, *files = NULL, *checked = NULL;
	auto_free char *text = NULL;
	struct dirent *entry;
	uint64_t bytes = 0;
	int r;

	if (!dir)
		return error_set(err, errno, "open %s", directory);
	manifest = head ? json_deep_copy(head) : json_object();
	files = json_object();
	while ((entry = fs_next(dir))) {
		struct sparse_summary summary = { 0 };

		if (text_after(entry->d_name, SNAPSHOT_MANIFEST))
			continue;
		if (!is_file_name(entry->d_name))
			return error_msg(err, EINVAL, "a snapshot cannot have a file named %s",
					 entry->d_name);
		if ((r = seal_file(dirfd(dir), entry->d_name, &summary, err)) < 0)
			return r;
		if (json_object_set_new(files, entry->d_name, manifest_entry(&summary)) < 0)
			return error_oom(err);
		if (!text_after(entry->d_name, SNAPSHOT_IMAGE_PREFIX))
			bytes += summary.blocks * SPARSE_BLOCK;
	}
	if (json_object_set_new(manifest, "version", json_integer(SNAPSHOT_VERSION)) < 0 ||
	    json_object_set_new(manifest, "sizeBytes", json_integer((json_int_t)bytes)) < 0 ||
	    json_object_set(manifest, "files", files) < 0 ||
	    !(text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS)))
		return error_oom(err);
	if ((r = manifest_parse(span_from(text), &checked, err)) < 0 ||
	    (r = manifest_write(dirfd(dir), span_from(text), err)) < 0)
		return r;
	digest_of(span_from(text), ret_digest);
	return 0;
}

int manifest_parse(struct span text, json_t **ret, struct error *err)
{
	auto_json json_t *manifest = NULL;
	json_t *files, *entry;
	json_int_t version;
	const char *name;

	if (text.len > SNAPSHOT_MAX_JSON)
		return error_msg(err, EBADMSG, "the manifest is larger than %d bytes",
				 SNAPSHOT_MAX_JSON);
	manifest = json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
	version = json_int(manifest, "version");
	files = json_at(manifest, "files");
	if (version > SNAPSHOT_VERSION)
		return error_msg(err, EPROTONOSUPPORT,
				 "the snapshot has format %lld, and this release reads up to %d",
				 version, SNAPSHOT_VERSION);
	if (version < 1 || !json_is_object(files) || json_object_size(files) > MAX_FILES ||
	    !json_is_integer(json_at(manifest, "sizeBytes")) || json_int(manifest, "sizeBytes") < 0)
		return error_msg(err, EBADMSG, "the manifest is truncated or malformed");
	json_object_foreach(files, name, entry) {
		struct sparse_summary summary;

		if (!is_file_name(name) || !manifest_entry_parse(entry, &summary))
			return error_msg(err, EBADMSG, "the manifest has a malformed entry");
	}
	*ret = take_ptr(&manifest);
	return 0;
}

int manifest_load(const char *directory, json_t **ret, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err)
{
	auto_free char *path = text_format("%s/" SNAPSHOT_MANIFEST, directory);
	auto_buf struct buf text = { 0 };
	int r;

	if (!path)
		return error_oom(err);
	if ((r = fs_read(AT_FDCWD, path, SNAPSHOT_MAX_JSON, &text, err)) < 0 ||
	    (r = manifest_parse(buf_span(&text), ret, err)) < 0)
		return r;
	digest_of(buf_span(&text), ret_digest);
	return 0;
}

int manifest_verify_file(int dirfd, const char *name, const struct sparse_summary *wanted,
			 struct error *err)
{
	struct sparse_summary found;
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(dirfd, name, O_RDONLY, &fd, &st, err);

	if (r == -ENOENT || r == -ELOOP || r == -EINVAL)
		return error_msg(err, EBADMSG, "the file %s is missing", name);
	if (r < 0)
		return r;
	if ((uint64_t)st.st_size != wanted->size)
		return error_msg(err, EBADMSG, "the file %s is %s: it has %jd bytes, not %" PRIu64,
				 name,
				 (uint64_t)st.st_size < wanted->size ? "truncated" : "altered",
				 (intmax_t)st.st_size, wanted->size);
	if ((r = sparse_summarize(fd, wanted->size, &found)) < 0)
		return error_set(err, r, "read %s", name);
	if (!text_equal(found.digest, wanted->digest) || found.blocks != wanted->blocks)
		return error_msg(err, EBADMSG, "the file %s is altered: its digest differs", name);
	return 0;
}

int manifest_verify(const char *directory, const json_t *manifest, struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	json_t *files = json_at(manifest, "files"), *entry;
	const char *name;

	if (fd < 0)
		return error_set(err, errno, "open %s", directory);
	if (!json_is_object(files))
		return error_msg(err, EBADMSG, "the manifest lists no files");
	json_object_foreach(files, name, entry) {
		struct sparse_summary wanted;
		int r;

		if (!manifest_entry_parse(entry, &wanted))
			return error_msg(err, EBADMSG, "the manifest has a malformed entry");
		if ((r = manifest_verify_file(fd, name, &wanted, err)) < 0)
			return r;
	}
	return 0;
}
