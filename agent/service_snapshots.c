/* Calls about saving the guest, and about continuing it in another pod. */
#include "agent/activity/activity.h"
#include "agent/connections.h"
#include "agent/container.h"
#include "agent/copy.h"
#include "agent/quota.h"
#include "agent/service.h"
#include "agent/storage.h"
#include "agent/wall_clock.h"
#include "lib/fs.h"
#include "lib/loop.h"
#include "lib/oci.h"
#include "lib/proto/sunaba_snapshots.pb-c.h"
#include "lib/text.h"

#include <mntent.h>
#include <stdio.h>

#define FREEZE_MS 1000

/* A child does the work, which can take minutes. Its end closes the pipe. */
struct flush {
	struct ttrpc_call *call;
	struct watch *watch;
	int pipe;
};

static void flush_free(struct flush *flush)
{
	watch_free(flush->watch);
	close_fd(&flush->pipe);
	free(flush);
}
DEFINE_CLEANUP(struct flush *, flush_free)

static void on_flushed(void *ctx, UNUSED unsigned events)
{
	struct flush *flush = ctx;

	ttrpc_reply(flush->call, NULL);
	flush_free(flush);
}

static int sync_all(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
		    struct error *err)
{
	auto_with(flush_free) struct flush *flush = malloc(sizeof(*flush));
	auto_close int writer = -1;
	int ends[2];
	pid_t pid;

	if (!flush)
		return error_oom(err);
	/* Only so that the emulator has translated it by the time of the pause. */
	connections_count();
	*flush = (struct flush){ .call = call, .pipe = -1 };
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	flush->pipe = ends[0];
	writer = ends[1];
	flush->watch = watch_new(flush->pipe, on_flushed, flush);
	pid = flush->watch ? fork() : -1;
	if (pid < 0)
		return error_set(err, errno, "fork");
	if (pid == 0) {
		dup2(writer, STDIN_FILENO);
		close_range(STDERR_FILENO + 1, ~0U, 0);
		sync();
		_exit(0);
	}
	watch_set(take_ptr(&flush)->watch, WATCH_READ);
	return 0;
}

static int sync_filesystem(const char *path, struct error *err)
{
	auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 || syncfs(fd) < 0 ? error_set(err, errno, "sync %s", path) : 0;
}

DEFINE_CLEANUP(FILE *, endmntent)

static int sync_images(struct error *err)
{
	auto_with(endmntent) FILE *mounts = setmntent("/proc/self/mounts", "re");
	const struct mntent *mount;
	int r = 0;

	/* A write that is under way would leave its pages dirty. */
	for (int waited_ms = 0; waited_ms < FREEZE_MS && !cgroup_all_frozen(); waited_ms++)
		usleep(1000);
	while (r == 0 && mounts && (mount = getmntent(mounts)))
		if (text_after(mount->mnt_fsname, "/dev/sd") && text_equal(mount->mnt_type, "ext4"))
			r = sync_filesystem(mount->mnt_dir, err);
	return r;
}

/* Nothing else waits for the cgroup to be frozen: a process in the kernel stops on its way out. */
static int freeze(UNUSED void *ctx, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Sunaba__Agent__V1__FreezeRequest *request = message;
	int r = cgroup_freeze_all(true, err);

	if (request->sync)
		connections_count();
	if (r == 0 && request->sync_images)
		r = sync_images(err);
	if (r == 0 && request->sync)
		r = sync_filesystem(GUEST_DISK, err);
	return reply_empty(call, r);
}

static int thaw(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
		struct error *err)
{
	return reply_empty(call, cgroup_freeze_all(false, err));
}

/* In place, which costs a fork far less than CopyFile. No reader runs. */
static int write_notice(const char *text, struct error *err)
{
	auto_close int fd = open(GUEST_NOTICES "/restored.json",
				 O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0444);
	int r = fd < 0 ? negative_errno(errno) : fs_write_all(fd, span_from(text));

	return r < 0 ? error_set(err, r, "write the notice of the restore") : 0;
}

static int restore(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
		   struct error *err)
{
	const Sunaba__Agent__V1__RestoreRequest *request = message;
	int r;

	clock_forget();
	network_distrust_template();
	activity_restore(!request->only_heir);
	if (*request->hostname && sethostname(request->hostname, strlen(request->hostname)) < 0)
		return error_set(err, errno, "set the hostname \"%s\"", request->hostname);
	if ((r = copy_empty_volumes(GUEST_FILES, err)) < 0 ||
	    (r = write_notice(request->notice, err)) < 0 ||
	    (r = connections_reset(request->old_address, err)) < 0 ||
	    (r = network_remove_address(request->old_address, err)) < 0 ||
	    (r = containers_restore(request->container_ids, request->n_container_ids, err)) < 0)
		return r;
	return reply_empty(call, cgroup_freeze_all(false, err));
}

static int adopt(UNUSED void *ctx, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Sunaba__Agent__V1__AdoptRequest *request = message;
	struct container *container = NULL;
	int r = clock_catch_up(request->unix_ms, err)
			?: container_find(request->from, &container, err);

	return r < 0 ? r : reply_empty(call, container_adopt(container, request->to, err));
}

static int inherit_layer(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			 struct error *err)
{
	const Sunaba__Agent__V1__InheritLayerRequest *request = message;
	auto_close int layers = open(STORAGE_LAYERS, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_free char *work = text_format("%s/work", request->to);
	int r;

	if (!oci_id_is_valid(request->from) || !oci_id_is_valid(request->to))
		return error_msg(err, EINVAL, "that is not a container id");
	if (!work)
		return error_oom(err);
	if (renameat(layers, request->from, layers, request->to) < 0)
		return error_set(err, errno, "take over the layer of %s", request->from);
	/* overlayfs leaves a mark there, for fear of a layer that was never synced. This one was.
	 */
	r = fs_remove_tree(layers, work, err);
	return reply_empty(call, r < 0 ? r : quota_resume(STORAGE_VOLUMES, err));
}

const struct ttrpc_method snapshots_methods[] = {
	{ "Sync", sync_all },
	{ "Freeze", freeze },
	{ "Thaw", thaw },
	{ "Restore", restore },
	{ "Adopt", adopt },
	{ "InheritLayer", inherit_layer },
	{ 0 },
};
