/*
 * libarchive reads each entry, and its header is written afresh: readers of tar disagree on odd
 * input, so the guest's own bytes could show another program entries that were never checked.
 *
 * The agent sends entries depth first and sorted. So the previous path is enough to tell that a
 * name is new, and that its parent is a directory rather than a symbolic link.
 */
#include "cli/image/rootfs.h"

#include "lib/tar.h"
#include "lib/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <uthash.h>

#define MAX_HEADER (1 << 20)
#define MAX_SYMLINK_MEMORY (256 << 20)
#define MAX_FINAL_PADDING (20 * TAR_BLOCK)
#define WHITEOUT ".wh."

struct symlink {
	UT_hash_handle hh;
	char path[];
};

struct copier {
	const struct rootfs_copy *copy;
	struct archive *archive;
	struct error failure; /* of the source; its code is 0 until then */
	uint64_t received, header_limit, size;

	char previous[PATH_MAX];
	bool previous_is_directory;
	struct symlink *symlinks;
	size_t symlink_memory;
};

static void copier_done(struct copier *copier)
{
	struct symlink *symlink = copier->symlinks, *next;

	HASH_CLEAR(hh, copier->symlinks);
	for (; symlink; symlink = next) {
		next = symlink->hh.next;
		free(symlink);
	}
	archive_read_free(copier->archive);
}

#define refuse(err, path, problem) \
	error_msg(err, EBADMSG, "the archive's \"%.200s\" " problem, path)

/* ---- Reading ---- */

static la_ssize_t on_read(UNUSED struct archive *archive, void *ctx, const void **ret)
{
	struct copier *copier = ctx;
	struct span piece;

	if (copier->received > copier->header_limit)
		error_msg(&copier->failure, EBADMSG, "the archive has a header of over %d MiB",
			  MAX_HEADER >> 20);
	if (copier->failure.code ||
	    copier->copy->read(copier->copy->source, &piece, &copier->failure) < 0)
		return ARCHIVE_FATAL;
	copier->received += piece.len;
	*ret = piece.ptr;
	return (la_ssize_t)piece.len;
}

static int read_failure(const struct copier *copier, struct error *err)
{
	if (copier->failure.code)
		return error_msg(err, copier->failure.code, "%s", copier->failure.message);
	return error_msg(err, EBADMSG, "the archive is damaged or cut short: %s",
			 archive_error_string(copier->archive) ?: "not a tar");
}

/* Returns 1, or 0 at the end. */
static int read_header(struct copier *copier, struct archive_entry **ret, struct error *err)
{
	int r;

	copier->header_limit = archive_filter_bytes(copier->archive, 0) + MAX_HEADER;
	r = archive_read_next_header(copier->archive, ret);
	copier->header_limit = UINT64_MAX;
	/* In the C locale, this is how libarchive says that it has left a name's bytes alone. */
	if (r == ARCHIVE_WARN &&
	    strstr(archive_error_string(copier->archive) ?: "", "can't be converted"))
		r = ARCHIVE_OK;
	if (copier->failure.code || (r != ARCHIVE_OK && r != ARCHIVE_EOF))
		return read_failure(copier, err);
	return r == ARCHIVE_OK;
}

/* To libarchive, input that stops between two entries has merely ended. */
static int read_end(struct copier *copier, struct error *err)
{
	uint64_t end = archive_read_header_position(copier->archive) + tar_trailer().len;
	const void *ignored;
	la_ssize_t n;

	if ((uint64_t)archive_filter_bytes(copier->archive, 0) != end)
		return error_msg(err, EBADMSG, "the archive is cut short: its end is not marked");
	do {
		if (copier->received > end + MAX_FINAL_PADDING)
			return error_msg(err, EBADMSG, "the archive goes on after its end");
		n = on_read(NULL, copier, &ignored);
	} while (n > 0);
	return n < 0 ? read_failure(copier, err) : 0;
}

/* ---- Names ---- */

static bool is_plain(const char *path)
{
	if (strlen(path) >= PATH_MAX)
		return false;
	for (;; path++) {
		size_t len = strcspn(path, "/");

		if (len > NAME_MAX || (len <= 2 && strspn(path, ".") >= len))
			return false;
		path += len;
		if (!*path)
			return true;
	}
}

static int rank(char c)
{
	return c == '/' ? 1 : 2 * (uint8_t)c;
}

static bool comes_before(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return rank(*a) < rank(*b);
}

static bool is_in_open_directory(const struct copier *copier, const char *path)
{
	const char *slash = strrchr(path, '/');
	size_t len = slash ? slash - path : 0;

	if (!slash)
		return true;
	return strncmp(path, copier->previous, len) == 0 &&
	       (copier->previous[len] == '/' ||
		(copier->previous[len] == '\0' && copier->previous_is_directory));
}

static bool meets_symlink(const struct copier *copier, const char *path)
{
	for (size_t len = 0;; len++) {
		const struct symlink *found;

		len += strcspn(path + len, "/");
		HASH_FIND(hh, copier->symlinks, path, len, found);
		if (found || !path[len])
			return found;
	}
}

static int note_symlink(struct copier *copier, const char *path, struct error *err)
{
	size_t len = strlen(path);
	struct symlink *symlink;

	copier->symlink_memory += sizeof(*symlink) + len;
	if (copier->symlink_memory > MAX_SYMLINK_MEMORY)
		return error_msg(err, EBADMSG, "the archive has too many symbolic links");
	symlink = malloc(sizeof(*symlink) + len + 1);
	if (!symlink)
		return error_oom(err);
	memcpy(symlink->path, path, len + 1);
	HASH_ADD_KEYPTR(hh, copier->symlinks, symlink->path, len, symlink);
	if (symlink->hh.tbl)
		return 0;
	free(symlink);
	return error_oom(err);
}

static int check_names(struct copier *copier, const struct tar_entry *entry, struct error *err)
{
	const char *path = entry->path, *link = entry->link;

	if (!is_plain(path))
		return refuse(err, path, "is not a plain relative path");
	if (!comes_before(copier->previous, path))
		return refuse(err, path, "is repeated, or out of order");
	if (!is_in_open_directory(copier, path))
		return refuse(err, path, "is not in one of its directories");
	if (copier->copy->as_layer && text_after(basename(path), WHITEOUT))
		return refuse(err, path, "would mean a deletion in an image: rename it");
	if (entry->type == LNKTYPE &&
	    (!is_plain(link) || !comes_before(link, path) || meets_symlink(copier, link)))
		return refuse(err, path, "is a hard link that could lead out of it");
	if (entry->type == SYMTYPE && (text_empty(link) || strlen(link) >= PATH_MAX))
		return refuse(err, path, "is a link with no usable target");

	memcpy(copier->previous, path, strlen(path) + 1);
	copier->previous_is_directory = entry->type == DIRTYPE;
	return entry->type == SYMTYPE ? note_symlink(copier, path, err) : 0;
}

/* ---- From libarchive's entry to ours ---- */

static char type_of(struct archive_entry *read)
{
	if (archive_entry_hardlink(read))
		return LNKTYPE;
	switch (archive_entry_filetype(read)) {
	case AE_IFREG:
		return REGTYPE;
	case AE_IFDIR:
		return DIRTYPE;
	case AE_IFLNK:
		return SYMTYPE;
	case AE_IFCHR:
		return CHRTYPE;
	case AE_IFBLK:
		return BLKTYPE;
	case AE_IFIFO:
		return FIFOTYPE;
	default:
		return 0;
	}
}

static int convert_fields(struct archive_entry *read, struct tar_entry *entry, struct error *err)
{
	uint64_t uid = archive_entry_uid(read), gid = archive_entry_gid(read);

	entry->type = type_of(read);
	if (!entry->type || uid >= UINT32_MAX || gid >= UINT32_MAX ||
	    archive_entry_size(read) < 0 ||
	    (entry->type != REGTYPE && archive_entry_size(read) > 0))
		return refuse(err, entry->path, "has an impossible type, owner or size");
	entry->mode = archive_entry_perm(read);
	entry->uid = uid;
	entry->gid = gid;
	entry->mtime = archive_entry_mtime(read);
	entry->size = archive_entry_size(read);
	if (entry->type == LNKTYPE)
		entry->link = archive_entry_hardlink(read);
	if (entry->type == SYMTYPE)
		entry->link = archive_entry_symlink(read);
	if (entry->type == CHRTYPE || entry->type == BLKTYPE) {
		entry->major = archive_entry_rdevmajor(read);
		entry->minor = archive_entry_rdevminor(read);
	}
	return 0;
}

static int convert_xattrs(struct archive_entry *read, struct buf *xattrs)
{
	const void *value;
	const char *name;
	size_t len;
	int r = 0;

	archive_entry_xattr_reset(read);
	while (r == 0 && archive_entry_xattr_next(read, &name, &value, &len) == ARCHIVE_OK)
		r = tar_add_xattr(xattrs, name, SPAN(value, len));
	return r;
}

static int convert_extents(struct archive_entry *read, struct tar_entry *entry,
			   struct tar_extent **ret)
{
	size_t count = archive_entry_sparse_reset(read);
	la_int64_t offset, len;

	if (count == 0 || entry->size == 0)
		return 0;
	/* One more marks the end. */
	if (count > TAR_MAX_EXTENTS + 1)
		return -EINVAL;
	entry->extents = *ret = calloc(count, sizeof(**ret));
	if (!*ret)
		return -ENOMEM;
	while (entry->n_extents < count &&
	       archive_entry_sparse_next(read, &offset, &len) == ARCHIVE_OK)
		(*ret)[entry->n_extents++] = (struct tar_extent){ offset, len };
	return 0;
}

/* ---- Writing ---- */

static int put(const struct copier *copier, struct span bytes, struct error *err)
{
	return bytes.len ? copier->copy->write(copier->copy->sink, bytes, err) : 0;
}

static int copy_content(struct copier *copier, const struct tar_entry *entry, struct error *err)
{
	uint64_t size = tar_content_size(entry), left = size;
	la_int64_t offset;
	const void *data;
	size_t len;
	int r;

	while ((r = archive_read_data_block(copier->archive, &data, &len, &offset)) == ARCHIVE_OK) {
		if (len > left)
			return refuse(err, entry->path, "is longer than it says");
		left -= len;
		r = put(copier, SPAN(data, len), err);
		if (r < 0)
			return r;
	}
	if (r != ARCHIVE_EOF)
		return read_failure(copier, err);
	if (left > 0)
		return refuse(err, entry->path, "is shorter than it says");
	return put(copier, tar_padding(size), err);
}

static int copy_entry(struct copier *copier, struct archive_entry *read, struct error *err)
{
	auto_free char *path = strdup(archive_entry_pathname(read) ?: "");
	auto_buf struct buf xattrs = { 0 }, header = { 0 };
	auto_free struct tar_extent *extents = NULL;
	struct tar_entry entry = { .path = path };
	int r = path ? convert_fields(read, &entry, err) : error_oom(err);

	if (r != 0)
		return r;
	if (entry.type == DIRTYPE && *path && path[strlen(path) - 1] == '/')
		path[strlen(path) - 1] = '\0';
	r = check_names(copier, &entry, err);
	if (r < 0)
		return r;

	r = convert_xattrs(read, &xattrs) ?: convert_extents(read, &entry, &extents);
	entry.xattrs = buf_span(&xattrs);
	if (r == 0)
		r = tar_add_header(&header, &entry);
	if (r == -ENOMEM)
		return error_oom(err);
	if (r < 0 || header.len > MAX_HEADER)
		return refuse(err, path, "has attributes or holes that no file has");
	if (header.len + entry.size > copier->copy->max_size - copier->size)
		return error_msg(err, EFBIG, "the filesystem passes %ju bytes at \"%.200s\"",
				 (uintmax_t)copier->copy->max_size, path);
	copier->size += header.len + entry.size;
	return put(copier, buf_span(&header), err) ?: copy_content(copier, &entry, err);
}

int rootfs_copy(const struct rootfs_copy *copy, struct error *err)
{
	__attribute__((cleanup(copier_done))) struct copier copier = {
		.copy = copy,
		.archive = archive_read_new(),
		.header_limit = MAX_HEADER,
	};
	struct archive_entry *entry;
	int r;

	if (!copier.archive || archive_read_support_format_tar(copier.archive) != ARCHIVE_OK)
		return error_oom(err);
	if (archive_read_open(copier.archive, &copier, NULL, on_read, NULL) != ARCHIVE_OK)
		return read_failure(&copier, err);
	while ((r = read_header(&copier, &entry, err)) > 0) {
		r = copy_entry(&copier, entry, err);
		if (r < 0)
			return r;
	}
	return r ?: read_end(&copier, err) ?: put(&copier, tar_trailer(), err);
}
