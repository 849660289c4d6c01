#include "agent/copy.h"

#include "agent/rooted.h"
#include "lib/text.h"

#include <inttypes.h>
#include <stdio.h>

#define DRAFT_NAME_SIZE 32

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

static int copy_link(int parent, const char *name, const Grpc__CopyFileRequest *request)
{
	auto_free char *target =
		strndup(request->data.len ? (char *)request->data.data : "", request->data.len);
	char draft[DRAFT_NAME_SIZE];

	if (!target)
		return -ENOMEM;
	name_draft(draft, name);
	unlinkat(parent, draft, 0);
	if (symlinkat(target, parent, draft) < 0 ||
	    fchownat(parent, draft, request->uid, request->gid, AT_SYMLINK_NOFOLLOW) < 0 ||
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

int copy_file(const char *base, const Grpc__CopyFileRequest *request, struct error *err)
{
	auto_close int base_fd = open(base, O_PATH | O_DIRECTORY | O_CLOEXEC), parent = -1;
	/* A container can write to some of these directories, so no link is followed at all. */
	struct root root = { base_fd, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	const char *path = text_after(request->path, base), *name;
	mode_t dir_mode = request->dir_mode & ALLPERMS;
	int r;

	if (base_fd < 0)
		return error_set(err, errno, "open %s", base);
	if (!path || *path != '/')
		return error_msg(err, EINVAL, "%s is not under %s", request->path, base);
	r = rooted_make_parent(root, path + 1, dir_mode ? dir_mode : 0755, &parent, &name);
	if (r < 0)
		return error_set(err, r, "create the parent of %s", request->path);
	if (!*name || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
		return error_msg(err, EINVAL, "%s does not end in a file's name", request->path);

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
