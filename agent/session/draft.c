#include "agent/session/draft.h"

#include "agent/session/entry.h"
#include "agent/session/task.h"
#include "lib/text.h"

#include <linux/limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/xattr.h>

#define MAX_LINKS 40
#define SPARE_DIRECTORY "/tmp"

/* Changed only while SIGTERM is blocked. */
static struct {
	int dirfd;
	char name[64];
} unfinished;

static void discard(void)
{
	if (*unfinished.name)
		unlinkat(unfinished.dirfd, unfinished.name, 0);
	*unfinished.name = '\0';
}

static void on_terminated(UNUSED int signal)
{
	discard();
	_exit(EXIT_FAILURE);
}

static void defer_termination(bool defer)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigprocmask(defer ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

void draft_done(struct draft *draft)
{
	defer_termination(true);
	discard();
	defer_termination(false);
	close_fd(&draft->fd);
	close_fd(&draft->dirfd);
}

/* ---- Opening ---- */

static int create_beside(struct draft *draft)
{
	uint64_t random = 0;
	int r = 0;

	UNUSED ssize_t n = getrandom(&random, sizeof(random), GRND_INSECURE);
	signal(SIGTERM, on_terminated);
	defer_termination(true);
	unfinished.dirfd = draft->dirfd;
	text_print(unfinished.name, sizeof(unfinished.name), "%s%016jx",
		   draft->old.st_mode ? DRAFT_PREFIX : DRAFT_OF_NEW_FILE, (uintmax_t)random);
	draft->fd = openat(draft->dirfd, unfinished.name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
			   draft->old.st_mode || draft->private ? 0600 : 0666);
	if (draft->fd < 0) {
		r = negative_errno(errno);
		*unfinished.name = '\0';
	}
	defer_termination(false);
	return r;
}

static int open_old(const struct draft *draft, int flags)
{
	return openat(draft->dirfd, draft->name,
		      flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

static int open_for_existing(struct draft *draft)
{
	int r;

	if (faccessat(draft->dirfd, draft->name, W_OK, AT_EACCESS) < 0)
		return negative_errno(errno);
	r = create_beside(draft);
	if (r == 0 || r == -ENOSPC || r == -EDQUOT)
		return r;
	draft->way = DRAFT_COPIED;
	draft->fd = open(SPARE_DIRECTORY, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
	if (draft->fd >= 0)
		return 0;
	draft->way = DRAFT_DIRECT;
	draft->fd = open_old(draft, O_WRONLY | O_TRUNC);
	return draft->fd < 0 ? negative_errno(errno) : 0;
}

int draft_open(struct draft *draft, int dirfd, const char *name)
{
	draft->name = name;
	draft->dirfd = fcntl(dirfd, F_DUPFD_CLOEXEC, 0);
	if (draft->dirfd < 0 ||
	    (fstatat(dirfd, *name ? name : ".", &draft->old, AT_SYMLINK_NOFOLLOW) < 0 &&
	     errno != ENOENT))
		return negative_errno(errno);
	if (S_ISREG(draft->old.st_mode))
		return open_for_existing(draft);
	if (draft->old.st_mode && !S_ISLNK(draft->old.st_mode))
		return S_ISDIR(draft->old.st_mode) ? -EISDIR : -ENOTSUP;
	draft->old.st_mode = 0;
	return create_beside(draft);
}

static int follow_links(char path[PATH_MAX])
{
	char target[PATH_MAX];

	for (int i = 0; i < MAX_LINKS; i++) {
		ssize_t len = readlink(path, target, sizeof(target));
		char *place;

		if (len <= 0)
			return 0;
		place = *target == '/' ? path : strrchr(path, '/') + 1;
		if (text_print(place, path + PATH_MAX - place, "%.*s", (int)len, target) < 0)
			return -ENAMETOOLONG;
	}
	return -ELOOP;
}

int draft_open_path(struct draft *draft, const char *path)
{
	static char real[PATH_MAX];
	auto_close int dirfd = -1;
	int r = text_print(real, sizeof(real), "%s", path)
			?: follow_links(real) ?: task_make_parents(real, NULL);
	char *slash;

	if (r < 0)
		return r;
	slash = strrchr(real, '/');
	*slash = '\0';
	dirfd = open(*real ? real : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	return dirfd < 0 ? negative_errno(errno) : draft_open(draft, dirfd, slash + 1);
}

/* ---- Committing ---- */

static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];

#define FOR_EACH_NAME(name, total) \
	for (const char *name = names; name - names < (total); name += strlen(name) + 1)

/* Returns whether the draft can stand for the old file. A write would drop its capabilities too. */
static bool inherit(const struct draft *draft)
{
	auto_close int old = open_old(draft, O_RDONLY);
	ssize_t total = flistxattr(old, names, sizeof(names));
	struct statx st;

	if (statx(draft->dirfd, draft->name, AT_SYMLINK_NOFOLLOW, STATX_NLINK, &st) == 0 &&
	    (st.stx_nlink > 1 || st.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return false;
	FOR_EACH_NAME(name, total)
	{
		ssize_t len = fgetxattr(old, name, value, sizeof(value));

		if (!text_after(name, "security.") &&
		    (len < 0 || fsetxattr(draft->fd, name, value, len, 0) < 0))
			return false;
	}
	return fchown(draft->fd, draft->old.st_uid, draft->old.st_gid) == 0 &&
	       fchmod(draft->fd, draft->old.st_mode & ALLPERMS) == 0;
}

static int set_attributes(int fd, json_t *attributes)
{
	ssize_t total = flistxattr(fd, names, sizeof(names));
	const char *key;
	json_t *text;

	FOR_EACH_NAME(name, total)
	if (text_after(name, ENTRY_ATTRIBUTES) && fremovexattr(fd, name) < 0)
		return negative_errno(errno);
	json_object_foreach(attributes, key, text)
		if (fsetxattr(fd, key, json_string_value(text), json_string_length(text), 0) < 0)
			return negative_errno(errno);
	return 0;
}

static int apply(const struct draft *draft, int fd, const struct draft_finish *finish)
{
	bool has_mode = draft->old.st_mode && (draft->old.st_mode & ALLPERMS) == finish->mode;
	int r = finish->attributes ? set_attributes(fd, finish->attributes) : 0;

	if (r == 0 && finish->mode != DRAFT_KEEP_MODE && !has_mode && fchmod(fd, finish->mode) < 0)
		r = negative_errno(errno);
	/* Only the owner may, and the content matters more. */
	if (r == 0 && finish->mtime)
		futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT },
						  { .tv_sec = *finish->mtime } });
	return r;
}

/* By plain writes, which is all that a file in /proc or /sys takes. */
static int copy_in_place(const struct draft *draft, const struct draft_finish *finish)
{
	auto_close int fd = open_old(draft, O_WRONLY | O_TRUNC);
	int r = fd < 0 ? negative_errno(errno) : 0;
	ssize_t n;

	for (off_t at = 0; r == 0 && (n = pread(draft->fd, value, sizeof(value), at)) != 0; at += n)
		r = n < 0 ? negative_errno(errno) : fs_write_all(fd, SPAN(value, n));
	return r ?: apply(draft, fd, finish);
}

static int rename_over(const struct draft *draft)
{
	if (renameat(draft->dirfd, unfinished.name, draft->dirfd, draft->name) < 0)
		return negative_errno(errno);
	*unfinished.name = '\0';
	return 0;
}

int draft_commit(struct draft *draft, const struct draft_finish *finish)
{
	int r;

	if (draft->way == DRAFT_DIRECT)
		return apply(draft, draft->fd, finish);
	defer_termination(true);
	if (draft->way == DRAFT_COPIED || (draft->old.st_mode && !inherit(draft)))
		r = copy_in_place(draft, finish);
	else
		r = apply(draft, draft->fd, finish) ?: rename_over(draft);
	defer_termination(false);
	return r;
}
