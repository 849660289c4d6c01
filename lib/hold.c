#include "lib/hold.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

static int lock(int dirfd, const char *path, int kind, int *ret_fd)
{
	auto_close int fd = openat(dirfd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat held, named;

	if (fd < 0)
		return negative_errno(errno);
	if (flock(fd, kind | LOCK_NB) < 0)
		return errno == EWOULDBLOCK ? -EBUSY : negative_errno(errno);
	/* The collector may have come and gone between the open and the lock. */
	if (fstat(fd, &held) < 0 || fstatat(dirfd, path, &named, 0) < 0 ||
	    held.st_ino != named.st_ino)
		return -ENOENT;
	*ret_fd = take_fd(&fd);
	return 0;
}

int hold_directory(const char *path, int *ret_fd, struct error *err)
{
	int r = lock(AT_FDCWD, path, LOCK_SH, ret_fd);

	if (r < 0)
		return error_set(err, r, "hold %s", path);
	futimens(*ret_fd, NULL); /* the collector goes by the time of last use */
	return 0;
}

int hold_exclusively(int dirfd, const char *name, int *ret_fd)
{
	return lock(dirfd, name, LOCK_EX, ret_fd);
}
