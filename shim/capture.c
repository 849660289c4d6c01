/*
 *   wait      until no container is starting
 *   copy      the memory and the disks, while the guest runs
 *   sync      the guest writes out its cache, so that the disks are of use without the memory
 *   freeze    the workload stops, and both serial ports fall silent
 *   finish    the VM stops, and the copies are completed
 *
 * The workload is frozen in the saved memory, so that it cannot run in a fork before that has its
 * own entropy, time and files. The ports must be silent because QEMU would deliver to them even
 * while the VM is stopped, and because a fork's agent must not hold half a request.
 */
#include "shim/capture.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/proto/sunaba_snapshots.pb-c.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "lib/vmm_save.h"
#include "shim/pod.h"
#include "shim/record.h"
#include "shim/restore.h"
#include "shim/roster.h"

#include <sys/statvfs.h>

#define POLL_MS 20
#define WAIT_MS (2 * GUEST_TIMEOUT_MS)
#define COPY_MS (20 * 60 * 1000)
#define SYNC_MS (5 * 60 * 1000)
#define FINISH_MS (5 * 60 * 1000)
#define MAX_STATE_BYTES (64 << 20)
/* For the disks of the node's VMs. Far more than a copy writes between two polls. */
#define MIN_FREE_BYTES (256 << 20)

struct capture {
	struct pod *pod;
	struct capture_config config;
	int directory;
	struct timer *timer;
	int64_t deadline_ms, frozen_ms;
	struct vmm_save *save;
	struct batch batch;
	json_t *record;
};

/* The files that a save writes to. */
struct targets {
	int state, memory;
	struct vmm_save_disk disks[1 + VMM_MAX_LUN];
	size_t n_disks;
};

static void targets_done(struct targets *targets)
{
	close_fd(&targets->state);
	close_fd(&targets->memory);
	while (targets->n_disks > 0)
		close_fd(&targets->disks[--targets->n_disks].fd);
}

static void fail(struct capture *capture, const struct error *why)
{
	struct error failure = *why;

	capture->config.done(capture->config.ctx, &failure);
}

static int check_size(const struct capture *capture, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(capture->directory, ".");
	int64_t bytes = 0, most = capture->config.max_bytes;
	struct dirent *entry;
	struct statvfs disk;
	struct stat st;

	if (fstatvfs(capture->directory, &disk) == 0 &&
	    disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES)
		return error_set(err, ENOSPC, "copy the VM");
	while (dir && (entry = fs_next(dir))) {
		if (text_after(entry->d_name, SNAPSHOT_IMAGE_PREFIX) ||
		    fstatat(capture->directory, entry->d_name, &st, 0) < 0)
			continue;
		if (text_equal(entry->d_name, SNAPSHOT_STATE) && st.st_size > MAX_STATE_BYTES)
			return error_msg(err, EFBIG, "the VMM wrote too much of its devices");
		bytes += st.st_blocks * S_BLKSIZE;
	}
	/* Only against a flood: the node has the last word, and leaves out pages of zeros. */
	if (most > 0 && bytes > most + ((int64_t)capture->pod->vm.machine.memory_mib << 20))
		return error_msg(err, EDQUOT, "it takes more than the %lld MiB that it may",
				 (long long)(most >> 20));
	return 0;
}

static int write_record(const struct capture *capture, struct error *err)
{
	auto_buf struct buf text = { 0 };

	if (json_append_to(&text, capture->record) < 0)
		return error_oom(err);
	return fs_replace(capture->directory, SNAPSHOT_RECORD, buf_span(&text), 0400, err);
}

static void on_frozen(void *ctx, const struct error *failure)
{
	struct capture *capture = ctx;
	struct error err;

	if (failure) {
		error_msg(&err, EIO, "freeze the guest: %s", failure->message);
		fail(capture, &err);
		return;
	}
	vmm_save_finish(capture->save);
}

static void freeze(void *ctx, const struct error *failure)
{
	Sunaba__Agent__V1__FreezeRequest request = SUNABA__AGENT__V1__FREEZE_REQUEST__INIT;
	struct capture *capture = ctx;
	struct pod *pod = capture->pod;
	struct error err;

	if (failure) {
		error_msg(&err, EIO, "sync the guest's disks: %s", failure->message);
		fail(capture, &err);
		return;
	}
	/* Now, since the guest takes its calls in order, and no later one reaches it. */
	capture->record = record_describe(&pod->vm, pod->network->pod_ip, pod->roster);
	if (capture->config.whole && write_record(capture, &err) < 0) {
		fail(capture, &err);
		return;
	}
	capture->frozen_ms = clock_monotonic_ms();
	capture->deadline_ms = capture->frozen_ms + FINISH_MS;
	capture->batch = (struct batch){ .guest = pod->guest, .done = on_frozen, .ctx = capture };
	request.sync = capture->config.whole;
	request.sync_images = request.sync && pod->vm.largest_volume > 0;
	batch_add(&capture->batch, "Freeze", &request);
	batch_drain(&capture->batch);
	presence_hold_calls(pod);
	batch_close(&capture->batch);
}

static void on_synced(void *capture, UNUSED const void *response, const struct error *failure)
{
	freeze(capture, failure);
}

static void on_step(void *ctx, const struct error *failure)
{
	struct capture *capture = ctx;
	struct error err;

	if (!failure && check_size(capture, &err) < 0)
		failure = &err;
	if (capture->frozen_ms)
		timer_stop(capture->timer);
	if (failure)
		fail(capture, failure);
	else if (capture->frozen_ms)
		capture->config.done(capture->config.ctx, NULL);
	else if (!capture->config.whole)
		freeze(capture, NULL);
	else if (guest_call(capture->pod->guest, "Sync", NULL, SYNC_MS, on_synced, capture, &err) <
		 0)
		fail(capture, &err);
}

static int create(const struct capture *capture, const char *name, off_t size, int flags,
		  int *ret_fd, struct error *err)
{
	*ret_fd = openat(capture->directory, name, flags | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (*ret_fd < 0 || fchmod(*ret_fd, 0444) < 0 || ftruncate(*ret_fd, size) < 0)
		return error_set(err, errno, "create the file %s", name);
	return 0;
}

static int add_target(const struct capture *capture, struct targets *targets, const char *name,
		      unsigned lun, off_t size, struct error *err)
{
	struct vmm_save_disk *disk = &targets->disks[targets->n_disks++];

	disk->lun = lun;
	return create(capture, name, size, O_RDWR, &disk->fd, err);
}

static int add_disk(const struct capture *capture, struct targets *targets, unsigned lun,
		    struct error *err)
{
	const struct vm_disk *disk = &capture->pod->vm.disks[lun - 1];
	char name[32], path[32];
	struct stat st;

	text_print(name, sizeof(name), "%s%u",
		   disk->writable ? SNAPSHOT_VOLUME_PREFIX : SNAPSHOT_IMAGE_PREFIX, lun);
	if (disk->writable)
		return fstat(disk->fd, &st) < 0
			       ? error_set(err, errno, "inspect the disk of %s", disk->key)
			       : add_target(capture, targets, name, lun, st.st_size, err);
	/* The guest has cached where things are in an image, so only the same bytes will do. */
	text_print(path, sizeof(path), "/proc/self/fd/%d", disk->fd);
	if (linkat(AT_FDCWD, path, capture->directory, name, AT_SYMLINK_FOLLOW) < 0)
		return error_set(err, errno, "link %s", name);
	return 0;
}

static int begin(struct capture *capture, struct error *err)
{
	__attribute__((cleanup(targets_done))) struct targets targets = { .state = -1,
									  .memory = -1 };
	const struct vm *vm = &capture->pod->vm;
	int r = create(capture, SNAPSHOT_STATE, 0, O_WRONLY, &targets.state, err)
			?: create(capture, SNAPSHOT_MEMORY, 0, O_RDWR, &targets.memory, err);

	if (r == 0 && capture->config.whole)
		r = add_target(capture, &targets, SNAPSHOT_DISK, 0,
			       (off_t)vm->machine.disk_mib << 20, err);
	for (unsigned lun = 1; r == 0 && capture->config.whole && lun <= vm->n_disks; lun++)
		r = add_disk(capture, &targets, lun, err);
	if (r < 0)
		return r;
	capture->deadline_ms = clock_monotonic_ms() + COPY_MS;
	return vmm_save_begin(capture->pod->vmm,
			      &(struct vmm_save_config){ targets.state, targets.memory,
							 targets.disks, targets.n_disks, on_step,
							 capture },
			      &capture->save, err);
}

static bool may_begin(const struct capture *capture)
{
	struct pod *pod = capture->pod;

	/* A sleep's own capture runs as the VM leaves. */
	if (capture->config.whole && !presence_is_awake(pod)) {
		presence_wake(pod);
		return false;
	}
	return pod_is_settled(pod) && roster_is_settled(pod->roster) &&
	       restore_is_complete(pod->restore);
}

static void on_timer(void *ctx)
{
	struct capture *capture = ctx;
	struct error err = { 0 };

	timer_start(capture->timer, POLL_MS);
	if (clock_monotonic_ms() > capture->deadline_ms)
		error_msg(&err, ETIMEDOUT, "%s",
			  capture->save ? "the VM was not copied in time"
					: "the pod's containers are still starting");
	else if (capture->save)
		check_size(capture, &err);
	else if (may_begin(capture))
		begin(capture, &err);
	if (err.code)
		fail(capture, &err);
}

int capture_start(struct pod *pod, const struct capture_config *config, struct error *err)
{
	auto_close int directory = open(config->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_free struct capture *capture = NULL;

	if (directory < 0)
		return error_set(err, errno, "open %s", config->directory);
	if (pod->state != POD_RUNNING || pod->capture)
		return error_msg(err, EBUSY, "the pod's VM is not running, or is being saved");
	capture = malloc(sizeof(*capture));
	if (!capture)
		return error_oom(err);
	*capture = (struct capture){ .pod = pod,
				     .config = *config,
				     .timer = timer_new(on_timer, capture),
				     .deadline_ms = clock_monotonic_ms() + WAIT_MS };
	if (!capture->timer)
		return error_oom(err);
	capture->directory = take_fd(&directory);
	timer_start(capture->timer, 0);
	pod->capture = take_ptr(&capture);
	return 0;
}

int64_t capture_end(struct pod *pod)
{
	auto_free struct capture *capture = take_ptr(&pod->capture);

	if (!capture)
		return 0;
	guest_cancel(pod->guest, capture);
	batch_cancel(&capture->batch);
	vmm_save_free(capture->save);
	timer_free(capture->timer);
	json_decref(capture->record);
	close(capture->directory);
	return capture->frozen_ms;
}

bool capture_has_begun(const struct capture *capture)
{
	return capture && capture->save;
}
