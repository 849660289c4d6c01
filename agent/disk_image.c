#include "agent/disk_image.h"

#include "lib/fs.h"
#include "lib/log.h"

#include <sys/ioctl.h>
#include <sys/statfs.h>

/* The kernel's headers have it only from Linux 6.4 on. */
#define EXT4_RESIZE _IOW('f', 16, uint64_t)

#define FILE_BITS (S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP)
#define DIRECTORY_BITS (S_IRWXU | S_IRWXG | S_ISGID)
#define MAX_DEPTH 512

void disk_image_furnish(const char *path, const char *device)
{
	auto_close int top = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_close int disk = open(device, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(disk, 0, SEEK_END);
	struct statfs fs;

	if (size < 0 || fstatfs(top, &fs) < 0 ||
	    ioctl(top, EXT4_RESIZE, &(uint64_t){ size / fs.f_bsize }) < 0)
		log_warning("enlarge %s: %s", path, errno_text(errno));
	/* Tools such as `git clone` want a new volume to be empty. e2fsck makes it again. */
	unlinkat(top, "lost+found", AT_REMOVEDIR);
}

bool disk_image_has_group(const char *path, gid_t group)
{
	struct stat st;

	return stat(path, &st) == 0 && st.st_gid == group &&
	       (st.st_mode & DIRECTORY_BITS) == DIRECTORY_BITS;
}

static int set_group(int parent, const char *name, gid_t group, unsigned depth, struct error *err);

static int set_group_in(int parent, const char *name, gid_t group, unsigned depth,
			struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(parent, name);
	struct dirent *entry;
	int r = 0;

	if (!dir)
		return error_set(err, errno, "open %s", name);
	while (r == 0 && (entry = fs_next(dir)))
		r = set_group(dirfd(dir), entry->d_name, group, depth + 1, err);
	return r;
}

/* No container has the volume yet, so nothing moves under it. */
static int set_group(int parent, const char *name, gid_t group, unsigned depth, struct error *err)
{
	struct stat st;
	int r = 0;

	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return error_set(err, errno, "inspect %s", name);
	if (S_ISDIR(st.st_mode) && depth < MAX_DEPTH)
		r = set_group_in(parent, name, group, depth, err);
	if (r < 0)
		return r;
	st.st_mode |= S_ISDIR(st.st_mode) ? DIRECTORY_BITS : FILE_BITS;
	/* An immutable file must not keep the pod from starting. */
	if ((fchownat(parent, name, -1, group, AT_SYMLINK_NOFOLLOW) < 0 ||
	     (!S_ISLNK(st.st_mode) && fchmodat(parent, name, st.st_mode & ALLPERMS, 0) < 0)) &&
	    errno != EPERM)
		return error_set(err, errno, "set the group of %s", name);
	return 0;
}

int disk_image_set_group(const char *path, gid_t group, struct error *err)
{
	return set_group(AT_FDCWD, path, group, 0, err);
}
