/* Files and directories. Relative paths start at dirfd, which may be AT_FDCWD. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

DEFINE_CLEANUP(DIR *, closedir)

/* Appends the file to *out, followed by a NUL that the length leaves out. -EFBIG past max. */
int fs_read(int dirfd, const char *path, size_t max, struct buf *out, struct error *err);
/* Writes to a file that exists, in one call: for /proc, /sys and cgroups. */
int fs_set(int dirfd, const char *path, const char *value, struct error *err);
/* Creates or replaces a file by rename, so that a reader sees all of it or none. */
int fs_replace(int dirfd, const char *path, struct span content, mode_t mode, struct error *err);
/* The same, and it is on the disk on return. name is a single entry of the open directory. */
int fs_replace_durably(int dirfd, const char *name, struct span content, mode_t mode,
		       struct error *err);
/* Copies to a new file, sharing blocks where the filesystem can. */
int fs_copy(int from_dirfd, const char *from, int to_dirfd, const char *to, mode_t mode,
	    struct error *err);
/* Copies what is no hole to the same offsets, likewise. */
int fs_copy_data(int from, int to);
int fs_write_all(int fd, struct span bytes);
/* Opens a regular file that exists. Follows no final symbolic link, and never waits for a fifo. */
int fs_open_regular(int dirfd, const char *path, int flags, int *ret_fd, struct stat *ret_st,
		    struct error *err);

/* Like mkdir -p. */
int fs_make_dirs(int dirfd, const char *path, mode_t mode, struct error *err);
/* Like rm -rf. Follows no symbolic link. */
int fs_remove_tree(int parent, const char *path, struct error *err);
/* Returns NULL and sets errno on failure. Does not follow a final symbolic link. */
DIR *fs_open_dir(int dirfd, const char *path);
/* The next entry other than "." and "..". */
struct dirent *fs_next(DIR *dir);

int fs_set_nonblocking(int fd);
