#include "cli/copy/merge.h"

#include "lib/fs.h"

#include <stdio.h>

struct spot {
	int directory;
	const char *name;
};

static int visit(struct spot from, struct spot to, bool moves, struct error *err);

/* The descriptor, and not the name, is used from here on, so swapping that for a link is futile. */
static int visit_children(struct spot from, struct spot to, bool moves, struct error *err)
{
	auto_close int into =
		openat(to.directory, to.name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	auto_with(closedir) DIR *children =
		into < 0 ? NULL : fs_open_dir(from.directory, from.name);
	const struct dirent *child;

	if (!children)
		return error_set(err, errno, "open %s", to.name);
	while ((child = fs_next(children))) {
		int r = visit((struct spot){ dirfd(children), child->d_name },
			      (struct spot){ into, child->d_name }, moves, err);

		if (r < 0)
			return r;
	}
	return 0;
}

static int visit(struct spot from, struct spot to, bool moves, struct error *err)
{
	struct stat new, old;
	bool exists = fstatat(to.directory, to.name, &old, AT_SYMLINK_NOFOLLOW) == 0;

	if ((!exists && errno != ENOENT) ||
	    fstatat(from.directory, from.name, &new, AT_SYMLINK_NOFOLLOW) < 0)
		return error_set(err, errno, "look at %s", to.name);
	if (exists && S_ISDIR(new.st_mode) && S_ISDIR(old.st_mode))
		return visit_children(from, to, moves, err);
	if (exists && S_ISDIR(new.st_mode))
		return error_msg(err, ENOTDIR,
				 "a directory cannot replace the %s \"%s\": move that away",
				 S_ISLNK(old.st_mode) ? "link" : "file", to.name);
	if (exists && S_ISDIR(old.st_mode))
		return error_msg(err, EISDIR,
				 "a file cannot replace the directory \"%s\": move that away",
				 to.name);
	if (moves ? renameat(from.directory, from.name, to.directory, to.name) < 0
		  : faccessat(to.directory, ".", W_OK, AT_EACCESS) < 0)
		return error_set(err, errno, "create %s", to.name);
	return 0;
}

int merge(int from_directory, const char *from, int to_directory, const char *to, struct error *err)
{
	struct spot source = { from_directory, from }, destination = { to_directory, to };

	return visit(source, destination, false, err) ?: visit(source, destination, true, err);
}
