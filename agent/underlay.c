#include "agent/underlay.h"

#include "agent/trust.h"
#include "lib/text.h"

#include <sys/sendfile.h>
#include <sys/xattr.h>

/* The layer is in the agent's memory. */
#define MAX_FILE_SIZE (1 << 20)

/* Only what has no more to it than an owner and a mode. The image cannot change meanwhile. */
static int open_plain(int parent, const char *name, mode_t type, int *ret_fd, struct stat *ret_st)
{
	auto_close int fd = -1;

	if (parent < 0)
		return -ENOENT;
	if (fstatat(parent, name, ret_st, AT_SYMLINK_NOFOLLOW) < 0)
		return negative_errno(errno);
	if ((ret_st->st_mode & S_IFMT) != type)
		return -EINVAL;
	fd = openat(parent, name, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || flistxattr(fd, NULL, 0) > 0)
		return -EINVAL;
	*ret_fd = take_fd(&fd);
	return 0;
}

static bool imitate(int fd, const struct stat *st)
{
	return fchown(fd, st->st_uid, st->st_gid) == 0 && fchmod(fd, st->st_mode & ALLPERMS) == 0;
}

static bool add_file(int image, int layer, const char *name, bool required)
{
	auto_close int from = -1, to = openat(layer, name, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	struct stat st;
	int r = open_plain(image, name, S_IFREG, &from, &st);

	if (r < 0)
		return r == -ENOENT && !required && trust_append_roots(to, 0) == 0;
	return st.st_size > 0 && st.st_size <= MAX_FILE_SIZE &&
	       sendfile(to, from, NULL, st.st_size) == st.st_size &&
	       trust_append_roots(to, st.st_size) == 0 && imitate(to, &st);
}

/* The path starts with a slash. `image` is negative below a directory that the image lacks. */
static bool add_path(int image, int layer, const char *path, bool required)
{
	const char *rest = strchr(++path, '/');
	auto_close int from = -1, to = -1;
	char name[NAME_MAX + 1];
	struct stat st;
	int r;

	if (!rest)
		return add_file(image, layer, path, required);
	text_print(name, sizeof(name), "%.*s", (int)(rest - path), path);
	r = open_plain(image, name, S_IFDIR, &from, &st);
	if ((r < 0 && r != -ENOENT) || mkdirat(layer, name, 0755) < 0)
		return false;
	to = openat(layer, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (!add_path(from, to, rest, required))
		return false;
	return r < 0 || (imitate(to, &st) &&
			 futimens(to, (struct timespec[]){ st.st_atim, st.st_mtim }) == 0);
}

/* One that cannot be made here is made with its mount. */
static void add_mount_points(int image, int layer)
{
	static const char *const paths[] = { "etc/hosts", "etc/hostname", "etc/resolv.conf" };
	struct stat st;

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (fstatat(image, paths[i], &st, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
			mknodat(layer, paths[i], S_IFREG | 0644, 0);
}

bool underlay_make(const char *image, const char *layer)
{
	auto_close int from = open(image, O_PATH | O_DIRECTORY | O_CLOEXEC), to = -1;

	if (!*trust_roots() || mkdir(layer, 0755) < 0)
		return false;
	to = open(layer, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (add_path(from, to, TRUST_BUNDLE, true) && add_path(from, to, TRUST_ANCHOR, false)) {
		add_mount_points(from, to);
		return true;
	}
	fs_remove_tree(AT_FDCWD, layer, NULL);
	return false;
}
