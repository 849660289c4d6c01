/*
 * libarchive reads each entry, and its header is written afresh: readers of tar disagree on odd
 * input, so the guest's own bytes could show another program entries that were never checked.
 *
 * The agent sends entries depth first and sorted. So the previous path is enough to tell that a
 * name is new, and that its parent is a directory rather than a symbolic link.
 */
#include "cli/image/rootfs.h"

#include "cli/copy/reader.h"
#include "lib/tar.h"
#include "lib/text.h"

#include <archive.h>
#include <limits.h>
#include <uthash.h>

#define MAX_SYMLINK_MEMORY (256 << 20)
#define WHITEOUT ".wh."

struct symlink {
	UT_hash_handle hh;
	char path[];
};

struct copier {
	const struct rootfs_copy *copy;
	struct reader *reader;
	uint64_t size;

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
	reader_free(copier->reader);
}

/* ---- Names ---- */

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

	if (!reader_path_is_plain(path))
		return reader_refuse(err, path, "is not a plain relative path");
	if (!comes_before(copier->previous, path))
		return reader_refuse(err, path, "is repeated, or out of order");
	if (!is_in_open_directory(copier, path))
		return reader_refuse(err, path, "is not in one of its directories");
	if (copier->copy->as_layer && text_after(basename(path), WHITEOUT))
		return reader_refuse(err, path, "would mean a deletion in an image: rename it");
	if (entry->type == LNKTYPE && (!reader_path_is_plain(link) || !comes_before(link, path) ||
				       meets_symlink(copier, link)))
		return reader_refuse(err, path, "is a hard link that could lead out of it");
	if (entry->type == SYMTYPE && (text_empty(link) || strlen(link) >= PATH_MAX))
		return reader_refuse(err, path, "is a link with no usable target");

	memcpy(copier->previous, path, strlen(path) + 1);
	copier->previous_is_directory = entry->type == DIRTYPE;
	return entry->type == SYMTYPE ? note_symlink(copier, path, err) : 0;
}

/* ---- From libarchive's entry to ours ---- */

static int convert_fields(struct archive_entry *read, struct tar_entry *entry, struct error *err)
{
	uint64_t uid = archive_entry_uid(read), gid = archive_entry_gid(read);

	entry->type = reader_type(read);
	if (!entry->type || uid >= UINT32_MAX || gid >= UINT32_MAX ||
	    archive_entry_size(read) < 0 ||
	    (entry->type != REGTYPE && archive_entry_size(read) > 0))
		return reader_refuse(err, entry->path, "has an impossible type, owner or size");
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
	struct span block;
	uint64_t offset;
	int r;

	while ((r = reader_block(copier->reader, &block, &offset, err)) > 0) {
		if (block.len > left)
			return reader_refuse(err, entry->path, "is longer than it says");
		left -= block.len;
		r = put(copier, block, err);
		if (r < 0)
			return r;
	}
	if (r < 0)
		return r;
	if (left > 0)
		return reader_refuse(err, entry->path, "is shorter than it says");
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
	if (r < 0 || header.len > READER_MAX_HEADER)
		return reader_refuse(err, path, "has attributes or holes that no file has");
	if (header.len + entry.size > copier->copy->max_size - copier->size)
		return error_msg(err, EFBIG, "the filesystem passes %ju bytes at \"%.200s\"",
				 (uintmax_t)copier->copy->max_size, path);
	copier->size += header.len + entry.size;
	return put(copier, buf_span(&header), err) ?: copy_content(copier, &entry, err);
}

int rootfs_copy(const struct rootfs_copy *copy, struct error *err)
{
	__attribute__((cleanup(copier_done))) struct copier copier = { .copy = copy };
	struct archive_entry *entry;
	int r = reader_new(copy->read, copy->source, &copier.reader, err);

	while (r == 0 && (r = reader_next(copier.reader, &entry, err)) > 0)
		r = copy_entry(&copier, entry, err);
	return r ?: put(&copier, tar_trailer(), err);
}
