/* extract() from memory, into a directory beside one that it must never touch. */
#pragma once

#include "cli/copy/extract.h"
#include "lib/fs.h"
#include "lib/text.h"
#include "test/unit/cli/copying.h"

#include <assert.h>

#define SECRET "secret"

/* It holds target/, with a link `planted` to outside/, and outside/secret. */
struct site {
	char path[32];
	int fd, target;
	struct stat outside, secret;
};

static inline void site_init(struct site *site)
{
	text_print(site->path, sizeof(site->path), "/dev/shm/sunaba-extract-XXXXXX");
	assert(mkdtemp(site->path));
	site->fd = open(site->path, O_DIRECTORY | O_CLOEXEC);
	assert(mkdirat(site->fd, "target", 0755) == 0 && mkdirat(site->fd, "outside", 0755) == 0);
	assert(fs_replace(site->fd, "outside/" SECRET, span_from(SECRET), 0600, NULL) == 0);
	assert(symlinkat("../outside", site->fd, "target/planted") == 0);
	site->target = openat(site->fd, "target", O_DIRECTORY | O_CLOEXEC);
	fstatat(site->fd, "outside", &site->outside, 0);
	fstatat(site->fd, "outside/" SECRET, &site->secret, 0);
}

static inline void site_done(struct site *site)
{
	close_fd(&site->fd);
	close_fd(&site->target);
	fs_remove_tree(AT_FDCWD, site->path, NULL);
}

#define auto_site __attribute__((cleanup(site_done)))

static inline size_t count_names(int parent, const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(parent, path);
	size_t count = 0;

	while (dir && fs_next(dir))
		count++;
	return count;
}

static inline bool is_as_before(const struct site *site, const char *path, const struct stat *old)
{
	struct stat now;

	return fstatat(site->fd, path, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
	       now.st_ino == old->st_ino && now.st_mode == old->st_mode &&
	       now.st_nlink == old->st_nlink && now.st_size == old->st_size &&
	       now.st_mtime == old->st_mtime;
}

static inline bool is_harmless(int parent, const char *name)
{
	auto_with(closedir) DIR *dir = fs_open_dir(parent, name);
	const struct dirent *child;
	struct stat st;

	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    st.st_mode & (S_ISUID | S_ISGID) || text_after(name, ".sunaba-"))
		return false;
	while (dir && (child = fs_next(dir)))
		if (!is_harmless(dirfd(dir), child->d_name))
			return false;
	return S_ISDIR(st.st_mode) || S_ISREG(st.st_mode) || S_ISLNK(st.st_mode);
}

static inline bool site_is_safe(const struct site *site)
{
	return count_names(site->fd, ".") == 2 && count_names(site->fd, "outside") == 1 &&
	       is_as_before(site, "outside", &site->outside) &&
	       is_as_before(site, "outside/" SECRET, &site->secret) &&
	       is_harmless(site->fd, "target");
}

static inline int site_extract(const struct site *site, struct span tar, const char *name,
			       bool outside_links, struct error *err)
{
	struct pieces in = { tar, 700 };

	return extract(&(struct extraction){ read_piece, &in, .max_size = 4 << 20, .umask = 022,
					     .outside_links = outside_links },
		       site->target, name, err);
}
