#include "agent/copy.h"

#include "agent/rooted.h"
#include "lib/text.h"

#include <inttypes.h>
#include <stdio.h>

#define DRAFT_NAME_SIZE 32
#define VOLUME_PREFIX "volume@"

static bool has_volumes;

/* The same for each chunk of a file, and short enough whatever the name's length (FNV-1a). */
static void name_draft(char draft[DRAFT_NAME_SIZE], const char *name)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
	snprintf(draft, DRAFT_NAME_SIZE, "..copy-%016" PRIx64, hash);
}

/* In this order, since a change of owner clears the set-id bits. */
static int set_owner_and_mode(int fd, const Grpc__CopyFileRequest *request)
{
	if (fchown(fd, request->uid, request->gid) < 0 ||
	    fchmod(fd, request->file_mode & ALLPERMS) < 0)
		return negative_errno(errno);
	return 0;
}

static int copy_directory(int parent, const char *name, const Grpc__CopyFileRequest *request)
{
	auto_close int fd = -1;

	if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
		return negative_errno(errno);
	fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? negative_errno(errno) : set_owner_and_mode(fd, request);
}

static int set_link_owner(int parent, const char *name, const Grpc__CopyFileRequest *request)
{
	if (fchownat(parent, name, request->uid, request->gid, AT_SYMLINK_NOFOLLOW) < 0)
		return negative_errno(errno);
	return 0;
}

static int copy_link(int parent, const char *name, const Grpc__CopyFileRequest *request)
{
	auto_free char *target =
		strndup(request->data.len ? (char *)request->data.data : "", request->data.len);
	char draft[DRAFT_NAME_SIZE];

	if (!target)
		return -ENOMEM;
	/* A watcher sees what it would on the node: a new link created, and an old one moved over.
	 */
	if (symlinkat(target, parent, name) == 0)
		return set_link_owner(parent, name, request);
	name_draft(draft, name);
	unlinkat(parent, draft, 0);
	if (symlinkat(target, parent, draft) < 0 || set_link_owner(parent, draft, request) < 0 ||
	    renameat(parent, draft, parent, name) < 0)
		return negative_errno(errno);
	return 0;
}

static int copy_chunk(int parent, const char *name, const Grpc__CopyFileRequest *request)
{
	int flags = O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
	char draft[DRAFT_NAME_SIZE];
	auto_close int fd = -1;
	int64_t left;
	int r;

	if (request->offset < 0 || request->offset > request->file_size)
		return -ERANGE;
	left = request->file_size - request->offset - (int64_t)request->data.len;
	if (left < 0)
		return -ERANGE;

	name_draft(draft, name);
	if (request->offset == 0) {
		unlinkat(parent, draft, 0);
		flags |= O_CREAT | O_EXCL;
	}
	fd = openat(parent, draft, flags, 0600);
	if (fd < 0 || lseek(fd, request->offset, SEEK_SET) < 0)
		return negative_errno(errno);
	r = fs_write_all(fd, SPAN(request->data.data, request->data.len));
	if (r < 0 || left > 0)
		return r;
	r = set_owner_and_mode(fd, request);
	if (r == 0 && renameat(parent, draft, parent, name) < 0)
		return negative_errno(errno);
	return r;
}

/* With a dir_mode, creates what is missing of the parent. */
static int open_parent(const char *base, const char *path, mode_t dir_mode, int *ret_fd,
		       struct error *err)
{
	auto_close int base_fd = open(base, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct root root = { base_fd, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	const char *rest = text_after(path, base), *name = basename(path);
	auto_free char *parent = NULL;
	int r;

	if (base_fd < 0)
		return error_set(err, errno, "open %s", base);
	if (!rest || *rest != '/')
		return error_msg(err, EINVAL, "%s is not under %s", path, base);
	if (!*name || text_equal(name, ".") || text_equal(name, ".."))
		return error_msg(err, EINVAL, "%s does not end in a file's name", path);
	parent = strndup(rest + 1, name - rest - 1);
	if (!parent)
		return error_oom(err);
	r = dir_mode ? rooted_make(root, parent, S_IFDIR | dir_mode, ret_fd)
		     : rooted_open(root, parent, O_PATH, ret_fd);
	if (r < 0)
		return error_set(err, r, "open the parent of %s", path);
	return 0;
}

int copy_file(const char *base, const Grpc__CopyFileRequest *request, struct error *err)
{
	mode_t dir_mode = request->dir_mode & ALLPERMS;
	auto_close int parent = -1;
	const char *name = basename(request->path);
	int r = open_parent(base, request->path, dir_mode ? dir_mode : 0755, &parent, err);

	if (r < 0)
		return r;
	has_volumes |= !!text_after(name, VOLUME_PREFIX);
	if (S_ISDIR(request->file_mode))
		r = copy_directory(parent, name, request);
	else if (S_ISLNK(request->file_mode))
		r = copy_link(parent, name, request);
	else if (S_ISREG(request->file_mode) || !(request->file_mode & S_IFMT))
		r = copy_chunk(parent, name, request);
	else
		return error_msg(err, EINVAL, "%s is not a file, directory or link", request->path);
	return r < 0 ? error_set(err, r, "write %s", request->path) : 0;
}

int copy_remove(const char *base, const char *path, struct error *err)
{
	auto_close int parent = -1;
	int r = open_parent(base, path, 0, &parent, err);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	return fs_remove_tree(parent, basename(path), err);
}

int copy_empty(const char *base, const char *path, struct error *err)
{
	auto_with(closedir) DIR *dir = NULL;
	auto_close int parent = -1;
	struct dirent *entry;
	int r = open_parent(base, path, 0, &parent, err);

	if (r < 0)
		return r;
	dir = fs_open_dir(parent, basename(path));
	if (!dir)
		return errno == ENOTDIR ? 0 : error_set(err, errno, "open %s", path);
	while (r == 0 && (entry = fs_next(dir)))
		r = fs_remove_tree(dirfd(dir), entry->d_name, err);
	return r;
}

int copy_empty_volumes(const char *base, struct error *err)
{
	auto_with(closedir) DIR *dir = has_volumes ? fs_open_dir(AT_FDCWD, base) : NULL;
	struct dirent *entry;
	char path[PATH_MAX];
	int r = has_volumes && !dir ? error_set(err, errno, "open %s", base) : 0;

	while (r == 0 && dir && (entry = fs_next(dir))) {
		text_print(path, sizeof(path), "%s/%s", base, entry->d_name);
		if (text_after(entry->d_name, VOLUME_PREFIX))
			r = copy_empty(base, path, err);
	}
	return r;
}

static int open_regular(const char *base, const char *path, int flags, int *ret_fd,
			struct stat *ret_st, struct error *err)
{
	auto_close int parent = -1;
	int r = open_parent(base, path, 0, &parent, err);

	return r < 0 ? r : fs_open_regular(parent, basename(path), flags, ret_fd, ret_st, err);
}

int copy_rewrite(const char *base, const char *path, struct span content, struct error *err)
{
	auto_close int fd = -1;
	struct stat st;
	int r = open_regular(base, path, O_WRONLY, &fd, &st, err);

	if (r < 0)
		return r;
	/* Truncating last means that a reader never finds the file empty. */
	r = fs_write_all(fd, content);
	if (r == 0 && ftruncate(fd, (off_t)content.len) < 0)
		r = negative_errno(errno);
	return r < 0 ? error_set(err, r, "write %s", path) : 0;
}

int copy_read_tail(const char *base, const char *path, size_t max, struct buf *out,
		   struct error *err)
{
	auto_close int fd = -1;
	struct stat st;
	uint8_t *room;
	ssize_t len;
	int r = open_regular(base, path, O_RDONLY, &fd, &st, err);

	if (r < 0 || st.st_size == 0 || max == 0)
		return r;
	room = buf_reserve(out, max);
	if (!room)
		return error_oom(err);
	len = pread(fd, room, max, st.st_size > (off_t)max ? st.st_size - (off_t)max : 0);
	if (len < 0)
		return error_set(err, errno, "read %s", path);
	buf_commit(out, len);
	return 0;
}
