#include "node/snapshot/sweep.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/text.h"
#include "node/bucket/manifest.h"
#include "node/snapshot/fit.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/shelf.h"
#include "node/store.h"

#include <sys/statvfs.h>
#include <time.h>

/* In seconds since the last use. That is a time of modification, which a pass renews if it must. */
#define DRAFT_AGE 10
#define CACHE_AGE (5 * 60)
#define SPARE_AGE 60
#define MARK_AGE (24 * 60 * 60)
/* kubelet begins to remove images with 15% free, and pods with 10%. */
#define AMPLE_PERCENT 20

struct spare {
	char id[SHELF_ID_SIZE];
	time_t used;
};

static int longest_unused_first(const void *a, const void *b)
{
	time_t x = ((const struct spare *)a)->used, y = ((const struct spare *)b)->used;

	return (x > y) - (x < y);
}

static bool is_under_pressure(void)
{
	struct statvfs disk;

	return shelf_room() < (int64_t)snapshot_settings.reserve_mib << 20 ||
	       (statvfs(snapshot_settings.snapshots, &disk) == 0 &&
		disk.f_bavail < disk.f_blocks / 100 * AMPLE_PERCENT);
}

static int remove_unheld(const char *name, struct error *err)
{
	struct path path = shelf_path(name, "");
	int r = unlink(path.text) == 0 ? 0 : shelf_remove(path.text, err);

	return r == -EBUSY ? 0 : r;
}

static int sweep_entry(int shelf, const char *name, const json_t *orders, struct buf *spares,
		       struct error *err)
{
	const char *suffix = strchrnul(name, '.');
	const json_t *order = json_object_getn(orders, name, suffix - name);
	bool counts =
		!*suffix || text_equal(suffix, SHELF_UNSENT) || text_equal(suffix, SHELF_FAILED);
	bool draft = text_equal(strrchr(name, '.'), STORE_DRAFT_SUFFIX);
	struct spare spare = { 0 };
	struct stat st;

	if (fstatat(shelf, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	spare.used = st.st_mtime;
	if (!*suffix && json_is_true(order)) {
		text_print(spare.id, sizeof(spare.id), "%s", name);
		return buf_append(spares, SPAN(&spare, sizeof(spare))) < 0 ? error_oom(err) : 0;
	}
	if (counts && (order || !orders))
		utimensat(shelf, name, NULL, AT_SYMLINK_NOFOLLOW);
	else if (time(NULL) - st.st_mtime >= (draft ? DRAFT_AGE : CACHE_AGE))
		return remove_unheld(name, err);
	return 0;
}

static int sweep_shelf(const json_t *orders, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, snapshot_settings.snapshots);
	auto_buf struct buf list = { 0 };
	struct dirent *found;
	struct spare *spares;
	int result = 0;
	size_t n;

	if (!dir)
		return error_set(err, errno, "open %s", snapshot_settings.snapshots);
	while ((found = fs_next(dir)))
		result = sweep_entry(dirfd(dir), found->d_name, orders, &list, err) ?: result;
	if (!list.data)
		return result;
	spares = (struct spare *)list.data;
	n = list.len / sizeof(*spares);
	qsort(spares, n, sizeof(*spares), longest_unused_first);
	for (size_t i = 0; i < n && time(NULL) - spares[i].used >= SPARE_AGE && is_under_pressure();
	     i++)
		result = remove_unheld(spares[i].id, err) ?: result;
	return result;
}

int sweep_hold_runtimes(struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, snapshot_settings.snapshots);
	auto_json json_t *held = json_object();
	struct dirent *found;

	if (!dir)
		return error_set(err, errno, "open %s", snapshot_settings.snapshots);
	while ((found = fs_next(dir))) {
		struct path path = shelf_path(found->d_name, "");
		auto_json json_t *manifest = NULL;
		char digest[MANIFEST_DIGEST_SIZE];
		const char *runtime;
		int hold, r = manifest_load(path.text, &manifest, digest, err);

		/* One that we cannot read now may name any root. */
		if (r < 0 && r != -ENOENT && r != -ENOTDIR && r != -EBADMSG && r != -EFBIG)
			return r;
		runtime = json_text(manifest, "runtime");
		if (!shelf_is_runtime(runtime) || fit_is_retired(runtime) ||
		    json_object_get(held, runtime))
			continue;
		path = shelf_runtime_path(runtime);
		r = hold_directory(path.text, &hold, err);
		if (r < 0 && r != -ENOENT)
			return r;
		json_object_set(held, runtime, json_true());
	}
	return 0;
}

/* A pod's UID never comes back. The day covers a controller that left a plan out by mistake. */
static void sweep_marks(const json_t *pods)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, snapshot_settings.restores);
	struct dirent *found;
	struct stat st;

	while (dir && (found = fs_next(dir))) {
		if (!pods || json_object_get(pods, found->d_name))
			utimensat(dirfd(dir), found->d_name, NULL, AT_SYMLINK_NOFOLLOW);
		else if (fstatat(dirfd(dir), found->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
			 time(NULL) - st.st_mtime >= MARK_AGE)
			unlinkat(dirfd(dir), found->d_name, 0);
	}
}

int sweep(const json_t *input, struct error *err)
{
	sweep_marks(json_at(input, "pods"));
	return sweep_shelf(json_at(input, "orders"), err);
}
