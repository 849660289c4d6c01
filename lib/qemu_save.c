/*
 * lib/vmm_save.h on QEMU. A migration would send all of the memory, so QEMU saves only the devices,
 * and lib/pages.h takes the memory from outside. Each disk is mirrored: the copy catches up and
 * then follows every write, and is let go while the guest is stopped. So the copy is flat, and no
 * chain of backing files grows under a VM or its forks.
 */
#include "lib/pages.h"
#include "lib/qemu_command.h"
#include "lib/qemu_state.h"

#include <fcntl.h>

#define NAME_SIZE 32
#define TARGET_PREFIX "copy"
#define TARGET_NAME TARGET_PREFIX "%u"

struct mirror {
	unsigned set; /* of its descriptor. Its job and its node are named after that. */
	enum {
		CATCHING_UP,
		IN_STEP,
		RELEASED,
		ENDED
	} state;
};

struct vmm_save {
	struct vmm *vmm;
	struct pages *pages;
	unsigned state_set;
	unsigned open; /* the parts of this step that have yet to end */
	bool failed;
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
	size_t n_mirrors;
	struct mirror mirrors[];
};

DEFINE_CLEANUP(struct vmm_save *, vmm_save_free)

static void on_part_done(void *ctx, const struct error *failure)
{
	struct vmm_save *save = ctx;

	if (save->failed)
		return;
	save->failed = failure;
	if (failure || --save->open == 0)
		save->done(save->ctx, failure);
}

static void on_answer(void *save, const struct error *failure)
{
	if (failure)
		on_part_done(save, failure);
}

static void require(struct vmm_save *save, const char *command, json_t *arguments, int fd)
{
	qmp_call(save->vmm->monitor, command, arguments, fd, on_answer, save);
}

/* For cleaning up what may never have been made. */
static void attempt(struct vmm *vmm, const char *command, json_t *arguments)
{
	qmp_call(vmm->monitor, command, arguments, -1, NULL, NULL);
}

/* The sets up to VMM_MAX_LUN are the disks'. */
static unsigned pass_file(struct vmm_save *save, int fd)
{
	unsigned set = VMM_MAX_LUN + ++save->vmm->n_targets;

	require(save, "add-fd", json_pack("{si}", "fdset-id", set), fd);
	return set;
}

static void start_mirror(struct vmm_save *save, const struct vmm_save_disk *disk)
{
	char source[NAME_SIZE] = QEMU_DISK_NODE, target[NAME_SIZE], path[NAME_SIZE];
	unsigned set = pass_file(save, disk->fd);

	save->mirrors[save->n_mirrors++] = (struct mirror){ .set = set };
	save->open++;
	if (disk->lun)
		text_print(source, sizeof(source), QEMU_LUN_NODE, disk->lun);
	text_print(target, sizeof(target), TARGET_NAME, set);
	text_print(path, sizeof(path), "/dev/fdset/%u", set);
	require(save, "blockdev-add",
		json_pack("{ss ss ss ss ss ss s{sb}}", "driver", "file", "node-name", target,
			  "filename", path, "locking", "off", "discard", "unmap", "detect-zeroes",
			  "unmap", "cache", "no-flush", true),
		-1);
	/* Blocking the guest's writes is what lets the copy catch up with any workload. */
	require(save, "blockdev-mirror",
		json_pack("{ss ss ss ss ss}", "job-id", target, "device", source, "target", target,
			  "sync", "full", "copy-mode", "write-blocking"),
		-1);
}

static void drop_target(struct vmm *vmm, unsigned set)
{
	char name[NAME_SIZE];

	text_print(name, sizeof(name), TARGET_NAME, set);
	attempt(vmm, "blockdev-del", json_pack("{ss}", "node-name", name));
	attempt(vmm, "remove-fd", json_pack("{si}", "fdset-id", set));
}

static void on_job_ended(struct vmm_save *save, struct mirror *mirror, const char *cause)
{
	struct error failure;

	if (!cause && mirror->state != RELEASED)
		cause = "QEMU let go of it too soon";
	mirror->state = ENDED;
	if (cause)
		error_msg(&failure, EIO, "copy a disk: %s", cause);
	on_part_done(save, cause ? &failure : NULL);
}

void qemu_save_on_event(struct vmm *vmm, const char *name, const json_t *data)
{
	const char *number = text_after(json_text(data, "device"), TARGET_PREFIX);
	bool cancelled = text_equal(name, "BLOCK_JOB_CANCELLED");
	bool ended = cancelled || text_equal(name, "BLOCK_JOB_COMPLETED");
	struct mirror *mirror = NULL;
	uint64_t set;

	if (!number || text_to_uint(span_from(number), INT_MAX, &set) < 0)
		return;
	for (size_t i = 0; vmm->save && i < vmm->save->n_mirrors; i++)
		if (vmm->save->mirrors[i].set == set)
			mirror = &vmm->save->mirrors[i];

	if (!mirror && ended && vmm->n_orphans > 0) {
		/* Its save is gone, and could not take the target from under it. */
		vmm->n_orphans--;
		drop_target(vmm, set);
	} else if (mirror && ended && mirror->state != ENDED) {
		on_job_ended(vmm->save, mirror,
			     cancelled ? "it was cancelled" : json_text(data, "error"));
	} else if (mirror && mirror->state == CATCHING_UP && text_equal(name, "BLOCK_JOB_READY")) {
		mirror->state = IN_STEP;
		on_part_done(vmm->save, NULL);
	}
}

int vmm_save_begin(struct vmm *vmm, const struct vmm_save_config *config, struct vmm_save **ret,
		   struct error *err)
{
	auto_with(vmm_save_free) struct vmm_save *save = NULL;
	int r;

	if (vmm->memory < 0)
		return error_msg(err, ENOTSUP, "upstream Kata's guest cannot be saved");
	if (vmm->save || vmm->phase != RUNNING || vmm->status >= 0)
		return error_msg(err, EBUSY, "the VM is not running, or is being saved");
	save = malloc(sizeof(*save) + config->n_disks * sizeof(save->mirrors[0]));
	if (!save)
		return error_oom(err);
	*save = (struct vmm_save){
		.vmm = vmm, .open = 1, .done = config->done, .ctx = config->ctx
	};
	r = pages_start(&(struct pages_config){ .pid = vmm_pid(vmm),
						.source = vmm->memory,
						.target = config->memory,
						.shared = vmm->machine.shares,
						.done = on_part_done,
						.ctx = save },
			&save->pages, err);
	if (r < 0)
		return r;
	vmm->save = save;
	save->state_set = pass_file(save, config->state);
	for (size_t i = 0; i < config->n_disks; i++)
		start_mirror(save, &config->disks[i]);
	*ret = take_ptr(&save);
	return 0;
}

/* Stopping has completed the guest's I/O, and nothing that follows writes to its memory. */
static void on_stopped(void *ctx, const struct error *failure)
{
	struct vmm_save *save = ctx;

	if (!failure)
		pages_finish(save->pages);
	on_answer(save, failure);
}

void vmm_save_finish(struct vmm_save *save)
{
	struct qmp *monitor = save->vmm->monitor;
	char name[NAME_SIZE];

	save->open = save->n_mirrors + 2;
	save->vmm->stopped = true;
	qmp_call(monitor, "stop", json_object(), -1, on_stopped, save);
	/* Cancelling a mirror that is in step completes the copy, and leaves the VM on its disk. */
	for (size_t i = 0; i < save->n_mirrors; i++) {
		text_print(name, sizeof(name), TARGET_NAME, save->mirrors[i].set);
		save->mirrors[i].state = RELEASED;
		require(save, "block-job-cancel", json_pack("{ss}", "device", name), -1);
	}
	/* Despite its name, it needs no Xen. "live" would hand the disks over. */
	text_print(name, sizeof(name), "/dev/fdset/%u", save->state_set);
	qmp_call(monitor, "xen-save-devices-state",
		 json_pack("{ss sb}", "filename", name, "live", false), -1, on_part_done, save);
}

void vmm_save_free(struct vmm_save *save)
{
	char name[NAME_SIZE];

	if (!save)
		return;
	pages_free(save->pages);
	qmp_cancel(save->vmm->monitor, save);
	for (size_t i = 0; i < save->n_mirrors; i++) {
		text_print(name, sizeof(name), TARGET_NAME, save->mirrors[i].set);
		if (save->mirrors[i].state != ENDED) {
			save->vmm->n_orphans++;
			attempt(save->vmm, "block-job-cancel",
				json_pack("{ss sb}", "device", name, "force", true));
		}
		drop_target(save->vmm, save->mirrors[i].set);
	}
	if (save->state_set)
		attempt(save->vmm, "remove-fd", json_pack("{si}", "fdset-id", save->state_set));
	save->vmm->save = NULL;
	free(save);
}
