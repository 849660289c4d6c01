#include "node/collect.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/listener.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/image.h"
#include "node/snapshot/snapshots.h"
#include "node/snapshot/sweep.h"
#include "node/store.h"

#include <stdio.h>
#include <time.h>

#define PERIOD_MS (60 * 1000)
#define DAY (24 * 60 * 60)
/* Covers the moment between making a directory and holding it, or a socket and listening. */
#define MIN_AGE 10

#define GIB (1ULL << 30)

/* Of the entries that nobody holds, those last used stay, within a count, a size and an age. */
static const struct policy {
	const char *directory;
	unsigned spare;
	uint64_t max_bytes;
	time_t max_age;
} policies[] = {
	{ TEMPLATES_DIRECTORY, 16, 4 * GIB, DAY },
	{ IMAGES_DIRECTORY, 32, 16 * GIB, 7 * DAY },
	{ .directory = PODS_DIRECTORY }, /* left by a reboot */
};

struct entry {
	char name[NAME_MAX + 1];
	time_t used;
	uint64_t bytes;
};

static int last_used_first(const void *a, const void *b)
{
	time_t x = ((const struct entry *)a)->used, y = ((const struct entry *)b)->used;

	return (x < y) - (x > y);
}

static bool is_draft(const char *name)
{
	return text_equal(strrchr(name, '.'), STORE_DRAFT_SUFFIX);
}

/* Of its own files, which is all that a template or an image has. */
static uint64_t bytes_in(int entry)
{
	auto_with(closedir) DIR *dir = fs_open_dir(entry, ".");
	struct dirent *file;
	uint64_t bytes = 0;
	struct stat st;

	while (dir && (file = fs_next(dir)))
		if (fstatat(entry, file->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0)
			bytes += st.st_blocks * S_BLKSIZE;
	return bytes;
}

/* Lists the entries that nobody holds, and marks the others as in use now. */
static int list_unused(DIR *dir, struct buf *entries, struct error *err)
{
	struct dirent *found;

	while ((found = fs_next(dir))) {
		struct entry entry = { 0 };
		auto_close int hold = -1;
		struct stat st;
		int r;

		if (fstatat(dirfd(dir), found->d_name, &st, 0) < 0)
			continue;
		/* A young entry may be about to be held, and our lock would be in the way. */
		r = time(NULL) - st.st_mtime < MIN_AGE
			    ? -EAGAIN
			    : hold_exclusively(dirfd(dir), found->d_name, &hold);
		if (r == -EBUSY)
			utimensat(dirfd(dir), found->d_name, NULL, 0);
		if (r < 0)
			continue;
		text_print(entry.name, sizeof(entry.name), "%s", found->d_name);
		entry.used = is_draft(entry.name) ? 0 : st.st_mtime;
		entry.bytes = bytes_in(hold);
		if (buf_append(entries, SPAN(&entry, sizeof(entry))) < 0)
			return error_oom(err);
	}
	return 0;
}

/* Renames first, so that an entry that is half removed is never taken for a whole one. */
static int remove_entry(int directory, const char *name, struct error *err)
{
	auto_free char *draft = text_format("%s%s", name, is_draft(name) ? "" : STORE_DRAFT_SUFFIX);
	auto_close int hold = -1;

	if (!draft)
		return error_oom(err);
	if (hold_exclusively(directory, name, &hold) < 0)
		return 0;
	if (renameat(directory, name, directory, draft) < 0)
		return error_set(err, errno, "rename %s", name);
	return fs_remove_tree(directory, draft, err);
}

static int collect(const struct policy *policy, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, policy->directory);
	auto_buf struct buf list = { 0 };
	struct entry *entries;
	uint64_t bytes = 0;
	size_t n, kept;
	int r;

	if (!dir)
		return error_set(err, errno, "open %s", policy->directory);
	r = list_unused(dir, &list, err);
	if (r < 0 || !list.data)
		return r;
	entries = (struct entry *)list.data;
	n = list.len / sizeof(*entries);
	qsort(entries, n, sizeof(*entries), last_used_first);
	for (kept = 0; kept < n && kept < policy->spare; kept++) {
		bytes += entries[kept].bytes;
		if (bytes > policy->max_bytes || time(NULL) - entries[kept].used > policy->max_age)
			break;
	}
	/* Backwards, so that old drafts are out of the way of new ones. */
	while (n > kept) {
		int removal = remove_entry(dirfd(dir), entries[--n].name, err);

		r = removal < 0 ? removal : r;
	}
	return r;
}

/* containerd runs no `delete` for a shim that died before it could be reached. */
static void remove_dead_sockets(void)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, SHIMS_DIRECTORY);
	struct dirent *found;

	while (dir && (found = fs_next(dir))) {
		auto_free char *path = text_format(SHIMS_DIRECTORY "/%s", found->d_name);
		auto_close int fd = -1;
		struct stat st;

		if (path && stat(path, &st) == 0 && time(NULL) - st.st_mtime >= MIN_AGE &&
		    unix_connect(path, &fd, NULL) == -ECONNREFUSED)
			unlink(path);
	}
}

static int collect_runtimes(struct error *err)
{
	int r = sweep_hold_runtimes(err);

	return r < 0 ? r : collect(&(struct policy){ .directory = RUNTIMES_DIRECTORY }, err);
}

int collect_job(const json_t *input, UNUSED json_t *result, struct error *err)
{
	int r = sweep(input, err);

	for (size_t i = 0; i < ARRAY_SIZE(policies); i++)
		r = collect(&policies[i], err) ?: r;
	remove_dead_sockets();
	r = images_sync(IMAGES_DIRECTORY, err) ?: r;
	return collect_runtimes(err) ?: r;
}

static struct timer *timer;

static void on_done(UNUSED void *ctx, UNUSED json_t *result, const struct error *failure)
{
	if (failure)
		log_warning("collect unused files: %s", failure->message);
	snapshots_swept();
	if (timer)
		timer_start(timer, PERIOD_MS);
}

static void run(UNUSED void *ctx)
{
	struct error err;
	struct task *task;

	if (task_start("collect", snapshots_in_use(), on_done, NULL, &task, &err) < 0)
		on_done(NULL, NULL, &err);
}

int collector_start(struct error *err)
{
	timer = timer_new(run, NULL);
	if (!timer)
		return error_oom(err);
	run(NULL);
	return 0;
}

void collector_stop(void)
{
	timer_free(take_ptr(&timer));
}
