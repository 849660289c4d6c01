#include "agent/storage.h"

#include "agent/activity/activity.h"
#include "agent/disk_image.h"
#include "agent/mount.h"
#include "agent/quota.h"
#include "agent/subpath.h"
#include "agent/uevent.h"
#include "agent/underlay.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <stdio.h>
#include <sys/mount.h>

#define DISK_TIMEOUT_MS 30000
#define MAX_LUN 16383
#define WARM_DIRECTORIES 64

struct storage {
	char *layers, *mounts, *underlay; /* the container's own directories */
	struct strv mounted;

	Grpc__Storage *const *entries; /* those still to do */
	size_t n_entries;
	storage_fn *fn;
	void *ctx;
	struct uevent *devices;
	struct timer *deadline;
	struct watch *regrouping;
	int regrouped; /* the pipe that it watches */
};

static int check_under(const char *path, const char *base, struct error *err)
{
	const char *rest = text_after(path, base);

	if (!rest || *rest != '/' || strstr(rest, "/.."))
		return error_msg(err, EINVAL, "%s is not under %s", path, base);
	return 0;
}

static const char *find_option(const Grpc__Storage *entry, const char *prefix)
{
	for (size_t i = 0; i < entry->n_options; i++)
		if (text_after(entry->options[i], prefix))
			return text_after(entry->options[i], prefix);
	return NULL;
}

/* ---- Volumes that containers share ---- */

/* As kubelet treats an emptyDir: the group may write, and new files inherit it. */
static int apply_group(const Grpc__Storage *entry, struct error *err)
{
	const char *path = entry->mount_point;
	struct stat st;

	if (entry->fs_group &&
	    (stat(path, &st) < 0 || chown(path, -1, entry->fs_group->group_id) < 0 ||
	     chmod(path, st.st_mode | S_ISGID | S_IRWXG) < 0))
		return error_set(err, errno, "set the group of %s", path);
	return 0;
}

static int furnish_local(const Grpc__Storage *entry, struct error *err)
{
	const char *mode = find_option(entry, "mode="), *size = find_option(entry, "size=");
	const char *path = entry->mount_point;
	uint64_t bytes;
	int r;

	if (mode && chmod(path, strtoul(mode, NULL, 8)) < 0)
		return error_set(err, errno, "set the mode of %s", path);
	r = apply_group(entry, err);
	if (r < 0 || !size)
		return r;
	if (text_to_uint(span_from(size), INT64_MAX, &bytes) < 0 || bytes == 0)
		return error_msg(err, EINVAL, "\"%s\" is not a size in bytes", size);
	return quota_limit(path, bytes, err);
}

static int add_local(const Grpc__Storage *entry, struct error *err)
{
	const char *path = entry->mount_point;
	int r = check_under(path, STORAGE_VOLUMES, err);

	if (r < 0 || access(path, F_OK) == 0)
		return r;
	r = fs_make_dirs(AT_FDCWD, path, 0755, err);
	if (r == 0)
		r = furnish_local(entry, err);
	if (r < 0) /* or the next container would find it, with no limit */
		rmdir(path);
	return r;
}

static bool is_mount_point(const char *path)
{
	struct statx st;

	return statx(AT_FDCWD, path, 0, 0, &st) == 0 && st.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int add_once(const Grpc__Storage *entry, const char *type, struct error *err)
{
	struct mount_spec spec = { type, entry->source, entry->options, entry->n_options };
	int r = check_under(entry->mount_point, GUEST_MOUNTS, err);

	if (r < 0 || is_mount_point(entry->mount_point))
		return r;
	r = mount_at(&spec, entry->mount_point, err);
	/* fanotify cannot watch the whole of a virtio-fs. */
	if (r == 0 && text_equal(type, "tmpfs"))
		activity_note_volume(entry->mount_point);
	return r < 0 ? r : apply_group(entry, err);
}

/* What one container then mounts in the volume can reach the others. */
static int propagate(const char *path, struct error *err)
{
	if ((!is_mount_point(path) && mount(path, path, NULL, MS_BIND, NULL) < 0) ||
	    mount(NULL, path, NULL, MS_SHARED, NULL) < 0)
		return error_set(err, errno, "make %s a shared mount", path);
	return 0;
}

int storage_add_shared(const Grpc__Storage *entry, struct error *err)
{
	int r;

	if (text_equal(entry->driver, "local"))
		r = add_local(entry, err);
	else if (text_equal(entry->driver, "ephemeral"))
		r = add_once(entry, "tmpfs", err);
	else if (text_equal(entry->driver, "virtio-fs"))
		r = add_once(entry, "virtiofs", err);
	else
		r = error_msg(err, ENOSYS, "storage driver \"%s\" is not supported for %s",
			      entry->driver, entry->mount_point);
	return r == 0 && find_option(entry, "rshared") ? propagate(entry->mount_point, err) : r;
}

/* ---- A container's own mounts ---- */

static int mount_own(struct storage *storage, const Grpc__Storage *entry, const char *type,
		     const char *source, const char *const *extra_options, struct error *err)
{
	auto_strv struct strv options = { 0 };
	int r = check_under(entry->mount_point, storage->mounts, err);

	if (r < 0)
		return r;
	for (size_t i = 0; i < entry->n_options; i++)
		strv_add(&options, "%s", entry->options[i]);
	while (*extra_options)
		strv_add(&options, "%s", *extra_options++);
	if (options.failed || strv_add(&storage->mounted, "%s", entry->mount_point) < 0)
		return error_oom(err);
	return mount_at(&(struct mount_spec){ type, source, options.items, options.len },
			entry->mount_point, err);
}

void storage_scan(unsigned lun)
{
	char address[32];

	snprintf(address, sizeof(address), "0 0 %u", lun);
	fs_set(AT_FDCWD, "/sys/class/scsi_host/host0/scan", address, NULL);
}

/* Both of these give -EAGAIN until the disk has arrived. */
static int name_disk(unsigned lun, char path[PATH_MAX])
{
	auto_with(closedir) DIR *names = NULL;
	struct dirent *name;

	snprintf(path, PATH_MAX, "/sys/bus/scsi/devices/0:0:0:%u/block", lun);
	names = fs_open_dir(AT_FDCWD, path);
	name = names ? fs_next(names) : NULL;
	if (!name)
		return -EAGAIN;
	snprintf(path, PATH_MAX, "/dev/%s", name->d_name);
	return 0;
}

static int find_disk(const struct storage *storage, const Grpc__Storage *entry, char path[PATH_MAX],
		     struct error *err)
{
	const char *lun_text = text_after(entry->source, "0:");
	uint64_t lun;

	if (!lun_text || text_to_uint(span_from(lun_text), MAX_LUN, &lun) < 0)
		return error_msg(err, EINVAL, "SCSI address \"%s\" is not 0:LUN", entry->source);
	snprintf(path, PATH_MAX, "/sys/bus/scsi/devices/0:0:0:%u", (unsigned)lun);
	/* No event announces a disk that was attached while the VM was stopped. */
	if (!storage->devices && access(path, F_OK) < 0)
		storage_scan(lun);
	return name_disk(lun, path);
}

/* The name is published before the device can be opened. */
static bool is_early(int mount_result)
{
	return mount_result == -ENOENT || mount_result == -ENXIO;
}

static int add_disk(struct storage *storage, const Grpc__Storage *entry, struct error *err)
{
	char device[PATH_MAX];
	int r = find_disk(storage, entry, device, err);

	if (r == 0)
		r = mount_own(storage, entry, entry->fstype, device, (const char *[]){ "ro", NULL },
			      err);
	return is_early(r) ? -EAGAIN : r;
}

static int make_layer_dir(struct storage *storage, const char *path, struct error *err)
{
	int r = check_under(path, storage->layers, err);

	return r < 0 ? r : fs_make_dirs(AT_FDCWD, path, 0755, err);
}

static int add_overlay(struct storage *storage, const Grpc__Storage *entry, struct error *err)
{
	const char *lower = find_option(entry, "lowerdir="),
		   *upper = find_option(entry, "upperdir=");
	const char *work = find_option(entry, "workdir=");
	auto_free char *lowers = NULL;
	struct stat st;
	int r;

	if (!lower || !upper || !work)
		return error_msg(err, EINVAL, "overlay %s needs lowerdir, upperdir and workdir",
				 entry->mount_point);
	r = make_layer_dir(storage, upper, err);
	if (r == 0)
		r = make_layer_dir(storage, work, err);
	if (r < 0)
		return r;
	/* An overlay's root takes these from the upper layer. */
	if (stat(lower, &st) < 0 || chown(upper, st.st_uid, st.st_gid) < 0 ||
	    chmod(upper, st.st_mode & ALLPERMS) < 0)
		return error_set(err, errno, "copy the owner and mode of %s", lower);
	/* Of two such options, the later counts. Without memory it is the entry's. */
	if (underlay_make(lower, storage->underlay))
		lowers = text_format("lowerdir=%s:%s", storage->underlay, lower);
	/* The layer does not outlive the guest's kernel, so syncing it would protect nothing. */
	return mount_own(storage, entry, "overlay", "overlay",
			 (const char *[]){ "volatile", lowers, NULL }, err);
}

/* The part of the source that the option "path" names. */
static int add_part(struct storage *storage, const Grpc__Storage *entry, bool of_image,
		    struct error *err)
{
	const char *path = find_option(entry, "path="), *target = entry->mount_point;
	auto_free char *spare = NULL;
	int r = check_under(target, storage->mounts, err);

	if (r < 0)
		return r;
	if (!path)
		return error_msg(err, EINVAL, "%s %s needs a path", entry->driver, target);
	if (strv_add(&storage->mounted, "%s", target) < 0)
		return error_oom(err);
	if (!of_image)
		return subpath_bind(entry->source, path, target, err);
	spare = text_format("%s%s", storage->layers, text_after(target, storage->mounts));
	return spare ? subpath_bind_image(entry->source, path, spare, target, err) : error_oom(err);
}

/* ---- Disk images, which stay mounted for the pod's life ---- */

static void proceed(void *ctx);
static void stop_waiting(struct storage *storage);

/* The workload may change owners as it likes, so fsGroup is applied only until this exists. */
static int mark_grouped(const Grpc__Storage *entry, bool create)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s.grouped", entry->mount_point);
	return create ? mknod(path, S_IFREG, 0) : access(path, F_OK);
}

static void on_regrouped(void *ctx, UNUSED unsigned events)
{
	struct storage *storage = ctx;
	struct error err;

	if (read(storage->regrouped, &err, sizeof(err)) != sizeof(err))
		error_msg(&err, EIO, "the process that applies fsGroup was killed");
	stop_waiting(storage);
	if (err.code) {
		storage->fn(storage->ctx, &err);
		return;
	}
	storage->entries++;
	storage->n_entries--;
	proceed(storage);
}

/* A workload chose the tree's size, so a child does it. Returns -EINPROGRESS. */
static int start_regrouping(struct storage *storage, const Grpc__Storage *entry, struct error *err)
{
	auto_close int writer = -1;
	struct error failure = { 0 };
	int ends[2];
	pid_t pid;

	stop_waiting(storage);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	storage->regrouped = ends[0];
	writer = ends[1];
	storage->regrouping = watch_new(ends[0], on_regrouped, storage);
	pid = storage->regrouping ? fork() : -1;
	if (pid < 0)
		return error_set(err, errno, "fork");
	if (pid == 0) {
		dup2(writer, STDIN_FILENO);
		close_range(STDERR_FILENO + 1, ~0U, 0);
		if (disk_image_set_group(entry->mount_point, entry->fs_group->group_id, &failure) ==
		    0)
			mark_grouped(entry, true);
		_exit(write(STDIN_FILENO, &failure, sizeof(failure)) < 0);
	}
	watch_set(storage->regrouping, WATCH_READ);
	return -EINPROGRESS;
}

static int add_disk_image(struct storage *storage, const Grpc__Storage *entry, struct error *err)
{
	const char *path = entry->mount_point;
	char device[PATH_MAX];
	struct mount_spec spec = { entry->fstype, device, entry->options, entry->n_options };
	int r = check_under(path, GUEST_MOUNTS, err);

	if (r == 0 && !is_mount_point(path)) {
		r = find_disk(storage, entry, device, err) ?: mount_at(&spec, path, err);
		if (r == 0) {
			disk_image_furnish(path, device);
			activity_note_volume(path);
		}
	}
	if (r < 0)
		return is_early(r) ? -EAGAIN : r;
	if (!entry->fs_group || mark_grouped(entry, false) == 0)
		return 0;
	if (!disk_image_has_group(path, entry->fs_group->group_id))
		return start_regrouping(storage, entry, err);
	mark_grouped(entry, true);
	return 0;
}

/* ---- A request's entries ---- */

static int add_entry(struct storage *storage, const Grpc__Storage *entry, struct error *err)
{
	if (text_equal(entry->driver, "scsi"))
		return add_disk(storage, entry, err);
	if (text_equal(entry->driver, "disk-image"))
		return add_disk_image(storage, entry, err);
	if (text_equal(entry->driver, "overlayfs"))
		return add_overlay(storage, entry, err);
	if (text_equal(entry->driver, "subpath"))
		return add_part(storage, entry, false, err);
	if (text_equal(entry->driver, "image-volume"))
		return add_part(storage, entry, true, err);
	return storage_add_shared(entry, err);
}

static void stop_waiting(struct storage *storage)
{
	uevent_free(take_ptr(&storage->devices));
	timer_free(take_ptr(&storage->deadline));
	watch_free(take_ptr(&storage->regrouping));
	close_fd(&storage->regrouped);
}

static void on_deadline(void *ctx)
{
	struct storage *storage = ctx;
	struct error err;

	error_msg(&err, ETIMEDOUT, "SCSI disk %s did not appear within %d s",
		  storage->entries[0]->source, DISK_TIMEOUT_MS / 1000);
	stop_waiting(storage);
	storage->fn(storage->ctx, &err);
}

static int start_waiting(struct storage *storage, struct error *err)
{
	storage->deadline = timer_new(on_deadline, storage);
	if (!storage->deadline)
		return error_oom(err);
	timer_start(storage->deadline, DISK_TIMEOUT_MS);
	return uevent_listen(proceed, storage, &storage->devices, err);
}

static void proceed(void *ctx)
{
	struct storage *storage = ctx;
	struct error err;
	int r = 0;

	while (r == 0 && storage->n_entries > 0) {
		r = add_entry(storage, storage->entries[0], &err);
		if (r == -EINPROGRESS || (r == -EAGAIN && storage->devices))
			return;
		if (r == -EAGAIN) {
			r = start_waiting(storage, &err); /* and look once more */
		} else if (r == 0) {
			stop_waiting(storage);
			storage->entries++;
			storage->n_entries--;
		}
	}
	stop_waiting(storage);
	storage->fn(storage->ctx, r < 0 ? &err : NULL);
}

void storage_add(struct storage *storage, Grpc__Storage *const *entries, size_t n_entries,
		 storage_fn *fn, void *ctx)
{
	storage->entries = entries;
	storage->n_entries = n_entries;
	storage->fn = fn;
	storage->ctx = ctx;
	proceed(storage);
}

struct storage *storage_new(const char *container_id)
{
	auto_free char *layers = text_format(STORAGE_LAYERS "/%s", container_id);
	auto_free char *mounts = text_format(GUEST_MOUNTS "/%s", container_id);
	auto_free char *underlay = text_format(GUEST_MOUNTS "/%s/underlay", container_id);
	struct storage *storage = layers && mounts && underlay ? calloc(1, sizeof(*storage)) : NULL;

	if (storage) {
		storage->layers = take_ptr(&layers);
		storage->mounts = take_ptr(&mounts);
		storage->underlay = take_ptr(&underlay);
		storage->regrouped = -1;
	}
	return storage;
}

/* A workload chose the tree's size and depth, so a child deletes it. */
static void discard(const char *path)
{
	static unsigned serial;
	char trash[PATH_MAX];
	const char *doomed = trash;
	struct error err;
	pid_t pid;

	snprintf(trash, sizeof(trash), STORAGE_TRASH "/%u", serial++);
	if (rename(path, trash) < 0) {
		if (errno == ENOENT)
			return;
		doomed = path; /* the disk is full */
	}
	pid = fork();
	if (pid < 0)
		log_warning("remove %s: %s", path, errno_text(errno));
	if (pid != 0)
		return;
	close_range(STDERR_FILENO + 1, ~0U, 0);
	if (fs_remove_tree(AT_FDCWD, doomed, &err) < 0)
		log_warning("%s", err.message);
	_exit(0);
}

void storage_free(struct storage *storage)
{
	if (!storage)
		return;
	stop_waiting(storage);
	for (size_t i = storage->mounted.len; i-- > 0;) {
		umount2(storage->mounted.items[i], MNT_DETACH);
		remove(storage->mounted.items[i]);
	}
	fs_remove_tree(AT_FDCWD, storage->underlay, NULL);
	rmdir(storage->mounts);
	discard(storage->layers);
	strv_done(&storage->mounted);
	free(storage->underlay);
	free(storage->mounts);
	free(storage->layers);
	free(storage);
}

/* Writing a layer and deleting it loads the bitmaps and inode tables that the next one will use. */
int storage_prepare_template(struct error *err)
{
	static const char scratch[] = STORAGE_LAYERS "/.warm";
	auto_close int disk = open(GUEST_DISK, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char path[PATH_MAX];
	int r = 0;

	for (int i = 0; r == 0 && i < WARM_DIRECTORIES; i++) {
		snprintf(path, sizeof(path), "%s/%d", scratch, i);
		r = fs_make_dirs(AT_FDCWD, path, 0700, err);
	}
	if (r == 0)
		r = fs_remove_tree(AT_FDCWD, scratch, err);
	if (r == 0 && (disk < 0 || syncfs(disk) < 0))
		return error_set(err, errno, "sync %s", GUEST_DISK);
	return r;
}

static bool is_empty(const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);

	return dir && !fs_next(dir);
}

/* The kernel ends an unmount later. Until then, a new mount would get the old filesystem. */
bool storage_is_unused(void)
{
	auto_close int fd = -1;
	char device[PATH_MAX];

	if (!is_empty(STORAGE_LAYERS) || !is_empty(STORAGE_TRASH) ||
	    name_disk(GUEST_FIRST_LUN, device) < 0)
		return false;
	fd = open(device, O_RDONLY | O_EXCL | O_CLOEXEC);
	return fd >= 0;
}
