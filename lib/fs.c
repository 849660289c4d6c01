#include "lib/fs.h"

#include "lib/text.h"

#include <stdio.h>
#include <sys/sendfile.h>

#define READ_SIZE 4096
#define COPY_SIZE (1 << 30)

int fs_read(int dirfd, const char *path, size_t max, struct buf *out, struct error *err)
{
	auto_close int fd = openat(dirfd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	size_t total = 0;

	if (fd < 0)
		return error_set(err, errno, "open %s", path);
	for (;;) {
		size_t want = total + READ_SIZE;
		uint8_t *room = buf_reserve(out, want);
		ssize_t n;

		if (!room)
			return error_oom(err);
		n = TEMP_FAILURE_RETRY(read(fd, room, want));
		if (n < 0)
			return error_set(err, errno, "read %s", path);
		if (n == 0) {
			*room = '\0';
			return 0;
		}
		total += n;
		if (total > max)
			return error_msg(err, EFBIG, "%s is larger than %zu bytes", path, max);
		buf_commit(out, n);
	}
}

int fs_write_all(int fd, struct span bytes)
{
	while (bytes.len > 0) {
		ssize_t n = TEMP_FAILURE_RETRY(write(fd, bytes.ptr, bytes.len));

		if (n < 0)
			return negative_errno(errno);
		span_take(&bytes, n, NULL);
	}
	return 0;
}

int fs_open_regular(int dirfd, const char *path, int flags, int *ret_fd, struct stat *ret_st,
		    struct error *err)
{
	auto_close int fd =
		openat(dirfd, path, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return error_set(err, errno, "open %s", path);
	if (!S_ISREG(st.st_mode))
		return error_msg(err, EINVAL, "%s is not a regular file", path);
	*ret_fd = take_fd(&fd);
	*ret_st = st;
	return 0;
}

int fs_set(int dirfd, const char *path, const char *value, struct error *err)
{
	auto_close int fd = openat(dirfd, path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, value, strlen(value)) < 0)
		return error_set(err, errno, "write \"%s\" to %s", value, path);
	return 0;
}

static int replace(int dirfd, const char *path, struct span content, mode_t mode, bool durably,
		   struct error *err)
{
	const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	auto_free char *draft = text_format("%s.new", path);
	auto_close int fd = -1;
	int r;

	if (!draft)
		return error_oom(err);
	fd = openat(dirfd, draft, flags, mode);
	/* What a crash left may be read-only, or have another name too. */
	if (fd < 0 && errno == EEXIST && unlinkat(dirfd, draft, 0) == 0)
		fd = openat(dirfd, draft, flags, mode);
	if (fd < 0)
		return error_set(err, errno, "create %s", draft);
	r = fs_write_all(fd, content);
	if (r == 0 && (fchmod(fd, mode) < 0 || (durably && fsync(fd) < 0) ||
		       renameat(dirfd, draft, dirfd, path) < 0 || (durably && fsync(dirfd) < 0)))
		r = negative_errno(errno);
	if (r < 0) {
		unlinkat(dirfd, draft, 0);
		return error_set(err, r, "write %s", path);
	}
	return 0;
}

int fs_replace(int dirfd, const char *path, struct span content, mode_t mode, struct error *err)
{
	return replace(dirfd, path, content, mode, false, err);
}

int fs_replace_durably(int dirfd, const char *name, struct span content, mode_t mode,
		       struct error *err)
{
	return replace(dirfd, name, content, mode, true, err);
}

int fs_copy(int from_dirfd, const char *from, int to_dirfd, const char *to, mode_t mode,
	    struct error *err)
{
	auto_close int in = openat(from_dirfd, from, O_RDONLY | O_CLOEXEC);
	auto_close int out = -1;
	ssize_t n;

	if (in < 0)
		return error_set(err, errno, "open %s", from);
	out = openat(to_dirfd, to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (out < 0 || fchmod(out, mode) < 0)
		return error_set(err, errno, "create %s", to);
	do {
		n = copy_file_range(in, NULL, out, NULL, COPY_SIZE, 0);
		if (n < 0) /* between two filesystems, for one */
			n = sendfile(out, in, NULL, COPY_SIZE);
	} while (n > 0);
	if (n < 0)
		return error_set(err, errno, "copy %s to %s", from, to);
	return 0;
}

static int copy_range(int from, int to, off_t at, off_t end)
{
	while (at < end) {
		ssize_t n = copy_file_range(from, &at, to, &(off_t){ at }, end - at, 0);

		if (n < 0 && lseek(to, at, SEEK_SET) >= 0)
			n = sendfile(to, from, &at, end - at);
		if (n <= 0)
			return negative_errno(n < 0 ? errno : EIO);
	}
	return 0;
}

int fs_copy_data(int from, int to)
{
	off_t at, end = 0;
	int r = 0;

	while (r == 0 && (at = lseek(from, end, SEEK_DATA)) >= 0) {
		end = lseek(from, at, SEEK_HOLE);
		r = end < 0 ? negative_errno(errno) : copy_range(from, to, at, end);
	}
	return r < 0 || errno == ENXIO ? r : negative_errno(errno);
}

int fs_make_dirs(int dirfd, const char *path, mode_t mode, struct error *err)
{
	auto_free char *prefix = NULL;

	if (mkdirat(dirfd, path, mode) == 0 || errno == EEXIST)
		return 0;
	if (errno != ENOENT || !*path)
		return error_set(err, errno, "create directory %s", path);
	prefix = strdup(path);
	if (!prefix)
		return error_oom(err);
	for (char *end = prefix; *end;) {
		char kept;

		end = strchrnul(end + 1, '/');
		kept = *end;
		*end = '\0';
		if (mkdirat(dirfd, prefix, mode) < 0 && errno != EEXIST)
			return error_set(err, errno, "create directory %s", prefix);
		*end = kept;
	}
	return 0;
}

DIR *fs_open_dir(int dirfd, const char *path)
{
	auto_close int fd = openat(dirfd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (dir)
		take_fd(&fd);
	return dir;
}

struct dirent *fs_next(DIR *dir)
{
	struct dirent *entry;

	do
		entry = readdir(dir);
	while (entry && (text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..")));
	return entry;
}

int fs_remove_tree(int parent, const char *path, struct error *err)
{
	auto_with(closedir) DIR *dir = NULL;
	struct dirent *entry;

	if (unlinkat(parent, path, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR)
		return error_set(err, errno, "remove %s", path);
	dir = fs_open_dir(parent, path);
	if (!dir)
		return error_set(err, errno, "open %s", path);
	while ((entry = fs_next(dir))) {
		int r = fs_remove_tree(dirfd(dir), entry->d_name, err);

		if (r < 0)
			return r;
	}
	if (unlinkat(parent, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
		return error_set(err, errno, "remove %s", path);
	return 0;
}

int fs_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? negative_errno(errno) : 0;
}
