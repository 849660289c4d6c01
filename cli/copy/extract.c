/*
 * The archive is unpacked in a new directory that only we can enter, and cli/copy/merge.c then
 * moves it into place. So each name that an entry meets here was made by an earlier entry.
 *
 * No path is ever given to the kernel, only one name and a descriptor. Entries must come depth
 * first, so the directories that can take one are those still open. Each is created exclusively,
 * which follows no link and replaces nothing.
 */
#include "cli/copy/extract.h"

#include "cli/copy/merge.h"
#include "lib/fs.h"
#include "lib/tar.h"
#include "lib/text.h"

#include <sys/random.h>

#define TOP "top"

struct level {
	int fd;
	size_t path_len; /* of the prefix of `open_path` that names it */
	mode_t mode;
	struct timespec times[2];
};

struct extractor {
	const struct extraction *how;
	struct reader *reader;
	int stage;
	uint64_t size;
	struct level levels[EXTRACT_MAX_DEPTH];
	size_t depth;
	char open_path[PATH_MAX];
};

struct item {
	struct archive_entry *entry;
	const char *path, *name;
	int parent;
	mode_t mode;
	struct timespec times[2];
};

static int failed(const struct item *item, int code, struct error *err)
{
	if (code == EEXIST)
		return reader_refuse(err, item->path, "is repeated");
	return error_set(err, code, "create %.200s", item->path);
}

static void skip(const struct extractor *x, const struct item *item, const char *why)
{
	if (x->how->skipped)
		x->how->skipped(x->how->ctx, item->path, why);
}

/* ---- Directories ---- */

/* Some filesystems keep no modes or times, which is no reason to lose a copy. */
static void set_attributes(int fd, mode_t mode, const struct timespec times[2])
{
	fchmod(fd, mode);
	futimens(fd, times);
}

static void leave_directory(struct extractor *x)
{
	struct level *level = &x->levels[--x->depth];

	set_attributes(level->fd, level->mode, level->times);
	close_fd(&level->fd);
}

/* Its owner keeps all rights, or a guest could leave a tree that cannot be removed. */
static int make_directory(struct extractor *x, const struct item *item, struct error *err)
{
	size_t len = x->depth ? strlen(item->path) : 0;
	int fd;

	if (x->depth == EXTRACT_MAX_DEPTH)
		return reader_refuse(err, item->path, "lies too deep");
	if (mkdirat(item->parent, item->name, S_IRWXU) < 0 ||
	    (fd = openat(item->parent, item->name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0)
		return failed(item, errno, err);
	memcpy(x->open_path, item->path, len);
	x->levels[x->depth++] =
		(struct level){ fd, len, item->mode | S_IRWXU, { item->times[0], item->times[1] } };
	return 0;
}

static int find_parent(struct extractor *x, struct item *item, struct error *err)
{
	const char *slash = strrchr(item->path, '/');
	size_t len = slash ? slash - item->path : 0;

	while (x->depth > 0 && x->levels[x->depth - 1].path_len > len)
		leave_directory(x);
	if (x->depth == 0 || x->levels[x->depth - 1].path_len != len ||
	    memcmp(x->open_path, item->path, len) != 0)
		return reader_refuse(err, item->path, "is not in one of its directories");
	item->parent = x->levels[x->depth - 1].fd;
	item->name = slash ? slash + 1 : item->path;
	return 0;
}

/* ---- Files ---- */

static int make_file(struct extractor *x, const struct item *item, struct error *err)
{
	auto_close int fd =
		openat(item->parent, item->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	uint64_t size = archive_entry_size(item->entry), end = 0, offset;
	struct span block;
	int r;

	if (fd < 0)
		return failed(item, errno, err);
	while ((r = reader_block(x->reader, &block, &offset, err)) > 0) {
		if (offset < end || offset > size || block.len > size - offset)
			return reader_refuse(err, item->path, "is longer than it says");
		if (offset > end && lseek(fd, (off_t)offset, SEEK_SET) < 0)
			return failed(item, errno, err);
		r = fs_write_all(fd, block);
		if (r < 0)
			return failed(item, r, err);
		end = offset + block.len;
	}
	if (r < 0)
		return r;
	if (end < size && ftruncate(fd, (off_t)size) < 0)
		return failed(item, errno, err);
	set_attributes(fd, item->mode, item->times);
	/* NFS tells of a full disk only here. */
	return close(take_fd(&fd)) < 0 ? failed(item, errno, err) : 0;
}

/* ---- Links ---- */

/* A ".." after a name would climb from wherever that leads, so it counts as leaving. */
static bool stays_inside(const char *target, size_t levels_above)
{
	if (*target == '/')
		return false;
	for (; *target; target += strspn(target, "/")) {
		size_t len = strcspn(target, "/");

		if (len > 2 || strspn(target, ".") < len)
			levels_above = 0;
		else if (len == 2 && levels_above-- == 0)
			return false;
		target += len;
	}
	return true;
}

static int make_symlink(struct extractor *x, const struct item *item, struct error *err)
{
	const char *target = archive_entry_symlink(item->entry);

	if (text_empty(target))
		return reader_refuse(err, item->path, "is a link with no target");
	if (!x->how->outside_links && !stays_inside(target, x->depth - 1)) {
		skip(x, item, "a link that leads out of the copy; --outside-links keeps those");
		return 0;
	}
	if (symlinkat(target, item->parent, item->name) < 0)
		return failed(item, errno, err);
	utimensat(item->parent, item->name, item->times, AT_SYMLINK_NOFOLLOW);
	return 0;
}

static const char *without_top(const char *path)
{
	return text_after(path, "./") ?: path ?: "";
}

/* Only to a regular file: a symbolic link would lead elsewhere from its new place. */
static int make_hard_link(struct extractor *x, const struct item *item, struct error *err)
{
	auto_free char *target = strdup(without_top(archive_entry_hardlink(item->entry)));
	auto_close int directory = fcntl(x->levels[0].fd, F_DUPFD_CLOEXEC, 0);
	char *name = target, *slash;
	struct stat st;

	if (!target)
		return error_oom(err);
	if (!reader_path_is_plain(target))
		return reader_refuse(err, item->path, "is a hard link that could lead out of it");
	for (; (slash = strchr(name, '/')); name = slash + 1) {
		auto_close int outer = directory;

		*slash = '\0';
		directory = openat(outer, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	}
	if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode)) {
		skip(x, item, "a hard link to no file of the copy");
		return 0;
	}
	return linkat(directory, name, item->parent, item->name, 0) < 0 ? failed(item, errno, err)
									: 0;
}

/* ---- Entries ---- */

static int make(struct extractor *x, const struct item *item, struct error *err)
{
	uint64_t size = archive_entry_size(item->entry), room = x->how->max_size - x->size;
	char type = reader_type(item->entry);

	if (type != REGTYPE && size > 0)
		return reader_refuse(err, item->path, "has content, but is no file");
	if (size > room || EXTRACT_ENTRY_COST > room - size)
		return error_msg(err, EFBIG,
				 "the copy passes %ju bytes at \"%.200s\": raise --max-size",
				 (uintmax_t)x->how->max_size, item->path);
	x->size += size + EXTRACT_ENTRY_COST;
	switch (type) {
	case DIRTYPE:
		return make_directory(x, item, err);
	case REGTYPE:
		return make_file(x, item, err);
	case SYMTYPE:
		return make_symlink(x, item, err);
	case LNKTYPE:
		return make_hard_link(x, item, err);
	default:
		skip(x, item, "a device or a pipe");
		return 0;
	}
}

static int take_entry(struct extractor *x, struct archive_entry *entry, bool is_top,
		      struct error *err)
{
	auto_free char *path = strdup(archive_entry_pathname(entry) ?: "");
	char type = reader_type(entry);
	struct item item = {
		.entry = entry,
		.mode = archive_entry_perm(entry) & ACCESSPERMS & ~x->how->umask,
		.times = { { .tv_nsec = UTIME_OMIT },
			   { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) } },
	};

	if (!path)
		return error_oom(err);
	if (type == DIRTYPE && *path && path[strlen(path) - 1] == '/')
		path[strlen(path) - 1] = '\0';
	item.path = without_top(path);
	if (!is_top && !reader_path_is_plain(item.path))
		return reader_refuse(err, path, "is not a plain relative path");
	if (!is_top)
		return find_parent(x, &item, err) ?: make(x, &item, err);

	if (!text_equal(path, "."))
		return reader_refuse(err, path, "comes in place of its top");
	if (type != DIRTYPE && type != REGTYPE)
		return error_msg(err, EINVAL, "it is neither a file nor a directory");
	if (type != DIRTYPE && x->how->only_directory)
		return error_msg(err, ENOTDIR,
				 "it is a file, and a final / asks for a directory that exists");
	item.parent = x->stage;
	item.name = TOP;
	return make(x, &item, err);
}

static int unpack(const struct extraction *how, int stage, struct error *err)
{
	struct extractor x = { .how = how, .stage = stage };
	struct archive_entry *entry;
	size_t count = 0;
	int r = reader_new(how->read, how->source, &x.reader, err);

	while (r == 0 && (r = reader_next(x.reader, &entry, err)) > 0)
		r = take_entry(&x, entry, count++ == 0, err);
	while (x.depth > 0)
		leave_directory(&x);
	reader_free(x.reader);
	return r == 0 && count == 0 ? error_msg(err, EBADMSG, "the archive is empty") : r;
}

int extract(const struct extraction *extraction, int directory, const char *name, struct error *err)
{
	/* The directory above one that exists may be on another filesystem, or not be ours. */
	auto_close int inside =
		openat(directory, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	int home = inside >= 0 ? inside : directory, r;
	auto_close int stage = -1;
	char stage_name[32];
	uint64_t nonce;

	if (getrandom(&nonce, sizeof(nonce), 0) < 0)
		return error_set(err, errno, "get random bytes");
	text_print(stage_name, sizeof(stage_name), ".sunaba-%016jx", (uintmax_t)nonce);
	if (mkdirat(home, stage_name, S_IRWXU) < 0)
		return error_set(err, errno, "write to the destination");
	stage = openat(home, stage_name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (stage < 0)
		r = error_set(err, errno, "write to the destination");
	else
		r = unpack(extraction, stage, err) ?: merge(stage, TOP, directory, name, err);
	fs_remove_tree(home, stage_name, NULL);
	return r;
}
