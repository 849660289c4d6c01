#include "shim/disk_image.h"

#include "lib/fs.h"
#include "lib/json.h"
#include "lib/plan.h"
#include "lib/text.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#define VERSION 1
#define DESCRIPTOR_TEXT "{\"version\": 1, \"format\": \"raw\", \"filesystem\": \"ext4\"}\n"
#define MAX_DESCRIPTOR_SIZE 4096
#define DRAFT DISK_IMAGE_DIRECTORY ".new"

#define MIB (UINT64_C(1) << 20)
/* The VMM may write no further into any file. */
#define MAX_SIZE (PLAN_MAX_DISK_MIB * MIB)
#define MAX_SEARCHED 4096
#define MAX_DEPTH 64
#define COMPARED_AT_ONCE (64 * 1024)

static int open_beneath(int directory, const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC,
				.mode = flags & O_CREAT ? 0600 : 0,
				.resolve =
					RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };

	return (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));
}

/* Merely to open a device can have effects, so the file is looked at first. */
static int open_regular(int directory, const char *path, int flags, int *ret_fd, struct error *err)
{
	auto_close int handle = open_beneath(directory, path, O_PATH);
	char link[32];
	struct stat st;
	int fd;

	if (handle < 0 && errno == ELOOP)
		return error_msg(err, ELOOP, "%s leads through a symbolic link", path);
	if (handle < 0 || fstat(handle, &st) < 0)
		return error_set(err, errno, "open %s", path);
	if (!S_ISREG(st.st_mode))
		return error_msg(err, EINVAL, "%s is not a regular file", path);
	text_print(link, sizeof(link), "/proc/self/fd/%d", handle);
	fd = open(link, flags | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, errno, "open %s", path);
	*ret_fd = fd;
	return 0;
}

static int lock(int fd, struct error *err)
{
	if (flock(fd, LOCK_EX | LOCK_NB) == 0)
		return 0;
	return errno == EWOULDBLOCK ? error_msg(err, EBUSY, "another VM is using it")
				    : error_set(err, errno, "lock it");
}

bool disk_image_exists(int claim)
{
	auto_close int fd =
		open_beneath(claim, DISK_IMAGE_DIRECTORY "/" DISK_IMAGE_DESCRIPTOR, O_PATH);

	return fd >= 0;
}

/* ---- Opening ---- */

/* The last two are the storage's own. */
static bool is_reserved(const char *name)
{
	return text_equal(name, DISK_IMAGE_DIRECTORY) || text_equal(name, DRAFT) ||
	       text_equal(name, "lost+found") || text_equal(name, ".snapshot");
}

/* Empty directories do not count: kubelet makes one for each subPath. */
static int check_no_files(DIR *dir, unsigned depth, unsigned *searched, struct error *err)
{
	struct dirent *entry;
	char shown[128];

	while (errno = 0, (entry = fs_next(dir))) {
		auto_with(closedir) DIR *child = NULL;
		int r;

		if (depth == 0 && is_reserved(entry->d_name))
			continue;
		if (depth < MAX_DEPTH && ++*searched <= MAX_SEARCHED)
			child = fs_open_dir(dirfd(dir), entry->d_name);
		if (!child) {
			text_escape(shown, sizeof(shown), span_from(entry->d_name));
			return error_msg(
				err, ENOTEMPTY,
				"the claim has ordinary files, such as \"%s\", which a disk "
				"image would hide; use an empty claim, or take the volume out "
				"of the profile's diskImages",
				shown);
		}
		r = check_no_files(child, depth + 1, searched, err);
		if (r < 0)
			return r;
	}
	return errno ? error_set(err, errno, "list the claim") : 0;
}

int disk_image_check_descriptor(struct span text, struct error *err)
{
	auto_json json_t *descriptor = json_loadb((const char *)text.ptr, text.len, 0, NULL);
	json_int_t version = json_int(descriptor, "version");

	if (version > VERSION)
		return error_msg(err, EPROTONOSUPPORT,
				 "it has format version %lld, and this release reads only up to %d",
				 version, VERSION);
	if (version != VERSION || !text_equal(json_text(descriptor, "format"), "raw") ||
	    !text_equal(json_text(descriptor, "filesystem"), "ext4"))
		return error_msg(err, EBADMSG, DISK_IMAGE_DESCRIPTOR " is damaged");
	return 0;
}

static int read_descriptor(int claim, struct error *err)
{
	char text[MAX_DESCRIPTOR_SIZE];
	auto_close int fd = -1;
	ssize_t n;
	int r = open_regular(claim, DISK_IMAGE_DIRECTORY "/" DISK_IMAGE_DESCRIPTOR, O_RDONLY, &fd,
			     err);

	if (r < 0)
		return r;
	n = read(fd, text, sizeof(text));
	if (n < 0)
		return error_set(err, errno, "read " DISK_IMAGE_DESCRIPTOR);
	return disk_image_check_descriptor(SPAN(text, n), err);
}

int disk_image_open(int claim, int *ret_fd, struct error *err)
{
	auto_with(closedir) DIR *top = fs_open_dir(claim, ".");
	auto_close int fd = -1;
	unsigned searched = 0;
	struct stat st;
	int r;

	if (!top)
		return error_set(err, errno, "list the claim");
	r = check_no_files(top, 0, &searched, err);
	if (r < 0)
		return r;
	if (fstatat(claim, DISK_IMAGE_DIRECTORY, &st, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
		return error_msg(err, ENODATA, "the claim is empty");
	if ((r = read_descriptor(claim, err)) < 0 ||
	    (r = open_regular(claim, DISK_IMAGE_DIRECTORY "/" DISK_IMAGE_FILE, O_RDWR, &fd, err)) <
		    0 ||
	    (r = lock(fd, err)) < 0)
		return r;
	*ret_fd = take_fd(&fd);
	return 0;
}

/* ---- Creating ---- */

/* What a killed creation has left is used again. Its lock is what keeps two creations apart. */
static int open_draft(int claim, int *ret_directory, int *ret_fd, struct error *err)
{
	auto_close int directory = -1, created = -1, fd = -1;
	struct stat opened, named, st;
	int r;

	if (mkdirat(claim, DRAFT, 0755) < 0 && errno != EEXIST)
		return error_set(err, errno, "create " DRAFT);
	directory = open_beneath(claim, DRAFT, O_RDONLY | O_DIRECTORY);
	if (directory < 0 || fstat(directory, &opened) < 0)
		return error_set(err, errno, "open " DRAFT);
	created = open_beneath(directory, DISK_IMAGE_FILE, O_WRONLY | O_CREAT | O_EXCL);
	if (created < 0 && errno != EEXIST)
		return error_set(err, errno, "create " DISK_IMAGE_FILE);
	if ((r = open_regular(directory, DISK_IMAGE_FILE, O_RDWR, &fd, err)) < 0 ||
	    (r = lock(fd, err)) < 0)
		return r;
	/* Whoever had the lock before may have published this very file. */
	if (fstatat(claim, DRAFT, &named, AT_SYMLINK_NOFOLLOW) < 0 ||
	    named.st_ino != opened.st_ino || fstat(fd, &st) < 0 || st.st_nlink != 1)
		return error_msg(err, EBUSY, "something else has changed " DRAFT);
	*ret_directory = take_fd(&directory);
	*ret_fd = take_fd(&fd);
	return 0;
}

static int fill_draft(int directory, int fd, int content, struct error *err)
{
	auto_close int descriptor = -1;
	struct stat st;
	int r;

	if (fstat(content, &st) < 0 || ftruncate(fd, 0) < 0 || ftruncate(fd, st.st_size) < 0)
		return error_set(err, errno, "set the size of " DISK_IMAGE_FILE);
	r = fs_copy_data(content, fd);
	if (r < 0 || fsync(fd) < 0)
		return error_set(err, r ?: errno, "write " DISK_IMAGE_FILE);
	unlinkat(directory, DISK_IMAGE_DESCRIPTOR, 0);
	descriptor = open_beneath(directory, DISK_IMAGE_DESCRIPTOR, O_WRONLY | O_CREAT | O_EXCL);
	r = descriptor < 0 ? negative_errno(errno)
			   : fs_write_all(descriptor, span_from(DESCRIPTOR_TEXT));
	if (r < 0 || fsync(descriptor) < 0 || fsync(directory) < 0)
		return error_set(err, r ?: errno, "write " DISK_IMAGE_DESCRIPTOR);
	return 0;
}

int disk_image_create(int claim, int content, int *ret_fd, struct error *err)
{
	auto_close int top = open_beneath(claim, ".", O_RDONLY | O_DIRECTORY);
	auto_close int directory = -1, fd = -1;
	int r;

	if (top < 0)
		return error_set(err, errno, "open the claim");
	r = open_draft(claim, &directory, &fd, err);
	if (r < 0)
		return r;
	r = fill_draft(directory, fd, content, err);
	/* A rename never replaces a directory that has anything in it. */
	if (r == 0 && renameat(claim, DRAFT, claim, DISK_IMAGE_DIRECTORY) < 0)
		r = error_set(err, errno, "publish " DISK_IMAGE_DIRECTORY);
	if (r < 0) {
		unlinkat(directory, DISK_IMAGE_DESCRIPTOR, 0);
		unlinkat(directory, DISK_IMAGE_FILE, 0);
		unlinkat(claim, DRAFT, AT_REMOVEDIR);
		return r;
	}
	if (fsync(top) < 0)
		return error_set(err, errno, "sync the claim");
	*ret_fd = take_fd(&fd);
	return 0;
}

/* ---- Size and content ---- */

int disk_image_fit(int claim, uint64_t wanted, uint64_t allocated, uint64_t *ret, struct error *err)
{
	struct statvfs fs;
	uint64_t room;

	if (fstatvfs(claim, &fs) < 0)
		return error_set(err, errno, "measure the claim");
	room = (uint64_t)fs.f_bavail * fs.f_frsize + allocated;
	/* Some storage reports no size. The rest needs a little for its map of the file. */
	room = fs.f_blocks == 0 ? wanted : room - room / 64;
	*ret = MIN(MIN(wanted, room), MAX_SIZE) / MIB * MIB;
	return 0;
}

int disk_image_grow(int claim, int image, uint64_t wanted, struct error *err)
{
	struct stat st;
	uint64_t size = 0;
	int r;

	if (fstat(image, &st) < 0)
		return error_set(err, errno, "inspect " DISK_IMAGE_FILE);
	r = disk_image_fit(claim, wanted, (uint64_t)st.st_blocks * DEV_BSIZE, &size, err);
	if (r < 0 || (off_t)size - st.st_size <= st.st_size / 32)
		return r;
	return ftruncate(image, (off_t)size) < 0 ? error_set(err, errno, "enlarge " DISK_IMAGE_FILE)
						 : 0;
}

static off_t next_data(int fd, off_t from, off_t size)
{
	off_t at = lseek(fd, from, SEEK_DATA);

	if (at >= 0)
		return at;
	return errno == ENXIO ? size : from;
}

int disk_image_equal(int a, int b, struct error *err)
{
	char of_a[COMPARED_AT_ONCE], of_b[COMPARED_AT_ONCE];
	off_t size = lseek(a, 0, SEEK_END), at = 0;

	if (size < 0)
		return error_set(err, errno, "compare " DISK_IMAGE_FILE);
	if (size != lseek(b, 0, SEEK_END))
		return 0;
	for (;;) {
		off_t in_a = next_data(a, at, size), in_b = next_data(b, at, size);
		ssize_t n;

		at = MIN(in_a, in_b);
		if (at >= size)
			return 1;
		n = MIN(size - at, COMPARED_AT_ONCE);
		errno = 0;
		if (pread(a, of_a, n, at) != n || pread(b, of_b, n, at) != n)
			return error_set(err, errno, "compare " DISK_IMAGE_FILE);
		if (memcmp(of_a, of_b, n) != 0)
			return 0;
		at += n;
	}
}
