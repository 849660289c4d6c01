#include "node/snapshot/shelf.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/snapshot/lane.h"
#include "node/snapshot/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#define HEX "0123456789abcdef"
#define RUNTIME_ID_LENGTH 64
#define HOLD_ATTEMPTS 100
#define HOLD_PAUSE_US 10000

static bool is_made_of(const char *text, const char *alphabet, size_t min, size_t max)
{
	size_t len = text ? strspn(text, alphabet) : 0;

	return len >= min && len <= max && !text[len];
}

bool shelf_is_id(const char *id)
{
	return is_made_of(id, HEX "-", 1, SHELF_ID_SIZE - 1);
}

bool shelf_is_namespace(const char *name)
{
	return is_made_of(name, HEX "ghijklmnopqrstuvwxyz-", 1, TENANT_SIZE - 1);
}

bool shelf_is_runtime(const char *id)
{
	return is_made_of(id, HEX, RUNTIME_ID_LENGTH, RUNTIME_ID_LENGTH);
}

/* One that is too long comes out empty, which every system call refuses. */
struct path path_of(const char *format, ...)
{
	struct path path;
	va_list arguments;

	va_start(arguments, format);
	if ((size_t)vsnprintf(path.text, sizeof(path.text), format, arguments) >= sizeof(path.text))
		path.text[0] = '\0';
	va_end(arguments);
	return path;
}

struct path shelf_path(const char *id, const char *suffix)
{
	return path_of("%s/%s%s", snapshot_settings.snapshots, id, suffix);
}

struct path shelf_runtime_path(const char *runtime)
{
	return path_of("%s/%s", snapshot_settings.runtimes, runtime);
}

bool shelf_has(const char *id)
{
	struct path manifest = shelf_path(id, "/" SNAPSHOT_MANIFEST);

	return access(manifest.text, F_OK) == 0 || errno != ENOENT;
}

int64_t shelf_room(void)
{
	struct statvfs disk;

	if (statvfs(snapshot_settings.snapshots, &disk) < 0)
		return -1;
	return (int64_t)(disk.f_bavail * disk.f_frsize) -
	       MAX((int64_t)snapshot_settings.reserve_mib << 20,
		   (int64_t)(disk.f_blocks * disk.f_frsize / 100 *
			     snapshot_settings.reserve_percent));
}

int shelf_no_room(struct error *err)
{
	return error_msg(
		err, ENOSPC,
		"the node's disk is too full: snapshots must leave %u MiB and %u%% of it free",
		snapshot_settings.reserve_mib, snapshot_settings.reserve_percent);
}

int shelf_summarize(const json_t *manifest, const char *digest, json_t **ret, struct error *err)
{
	static const char *const fields[] = { "namespace", "sizeBytes", "takenAt", "pauseMs",
					      "captureMs", "forkable",	"runtime", "accelerator",
					      "cpu",	   "vm",	"about" };
	auto_json json_t *summary = json_pack("{ss}", "digest", digest);

	if (!shelf_is_runtime(json_text(manifest, "runtime")) ||
	    !json_text(manifest, "namespace") || !json_text(manifest, "accelerator"))
		return error_msg(err, EBADMSG,
				 "its manifest lacks a namespace, an accelerator or a runtime");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		json_t *value = json_object_get(manifest, fields[i]);

		if (value && json_object_set(summary, fields[i], value) < 0)
			return error_oom(err);
	}
	*ret = take_ptr(&summary);
	return 0;
}

/* Not the time of change, which each fork's hard link moves. */
static int stamp_file(json_t *stamp, int directory, const char *name)
{
	struct stat st;

	if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return json_object_set(stamp, name, json_null());
	return json_object_set_new(stamp, name,
				   json_pack("[IIII]", (json_int_t)st.st_ino,
					     (json_int_t)st.st_size, (json_int_t)st.st_mtim.tv_sec,
					     (json_int_t)st.st_mtim.tv_nsec));
}

json_t *shelf_stamp(int directory, json_t *files)
{
	auto_json json_t *stamp = json_object();
	const char *name;
	json_t *value;

	json_object_foreach(files, name, value) {
		if (stamp_file(stamp, directory, name) < 0)
			return NULL;
	}
	return stamp_file(stamp, directory, SNAPSHOT_MANIFEST) < 0 ? NULL : take_ptr(&stamp);
}

int shelf_hold(const char *path, int *ret_fd, struct error *err)
{
	int r = hold_directory(path, ret_fd, err);

	for (int i = 0; r == -EBUSY && i < HOLD_ATTEMPTS; i++) {
		usleep(HOLD_PAUSE_US);
		r = hold_directory(path, ret_fd, err);
	}
	return r;
}

int shelf_rename(const char *directory, const char *from, const char *to, unsigned flags,
		 struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || renameat2(fd, from, fd, to, flags) < 0 || fsync(fd) < 0)
		return error_set(err, errno, "publish %s", to);
	return 0;
}

int shelf_write(const char *directory, const char *name, const json_t *content, struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_buf struct buf text = { 0 };

	if (fd < 0)
		return error_set(err, errno, "open %s", directory);
	if (json_append_to(&text, content) < 0)
		return error_oom(err);
	return fs_replace_durably(fd, name, buf_span(&text), 0600, err);
}

/* The manifest goes first. Unlike a rename, that needs no free space. */
int shelf_remove(const char *path, struct error *err)
{
	auto_close int hold = -1;
	int r = hold_exclusively(AT_FDCWD, path, &hold);

	if (r == -ENOENT)
		return 0;
	if (r == -EBUSY)
		return error_msg(err, r, "a pod is starting from it");
	if (r < 0)
		return error_set(err, r, "lock %s", path);
	if (unlinkat(hold, SNAPSHOT_MANIFEST, 0) == 0 ? fsync(hold) < 0 : errno != ENOENT)
		return error_set(err, errno, "remove %s", path);
	return fs_remove_tree(AT_FDCWD, path, err);
}
