#include "shim/spare.h"

#include "lib/fs.h"
#include "lib/jail.h"
#include "lib/log.h"
#include "lib/paths.h"
#include "shim/pod.h"
#include "shim/restore.h"
#include "shim/settings.h"
#include "shim/setup.h"
#include "shim/share.h"

#include <stdio.h>
#include <sys/stat.h>

#define POLL_MS 10
#define PREPARE_MS (120 * 1000)

struct spare {
	struct spare_config config;
	int origin; /* open, so that no other directory can get its inode's number */
	struct batch rehearsal;
	struct timer *poll, *deadline;
};

static void spare_free(struct spare *spare)
{
	if (!spare)
		return;
	batch_cancel(&spare->rehearsal);
	timer_free(spare->poll);
	timer_free(spare->deadline);
	close_fd(&spare->origin);
	free(spare);
}

void spare_discard(struct pod *pod)
{
	if (!pod->spare)
		return;
	spare_free(take_ptr(&pod->spare));
	share_free(take_ptr(&pod->share));
	vmm_free(take_ptr(&pod->vmm));
	guest_free(take_ptr(&pod->guest));
	if (pod->footprint.directory)
		fs_remove_tree(AT_FDCWD, pod->footprint.directory, NULL);
	vm_done(&pod->vm);
}

void spare_fail(struct pod *pod, const struct error *why)
{
	struct spare_config config = pod->spare->config;
	struct error failure = *why;

	spare_discard(pod);
	config.changed(config.ctx, &failure);
}

/* ---- Preparing ---- */

static void on_deadline(void *pod)
{
	struct error why;

	error_msg(&why, ETIMEDOUT, "it was not ready within %d s", PREPARE_MS / 1000);
	spare_fail(pod, &why);
}

static void await_stop(void *ctx)
{
	struct pod *pod = ctx;
	struct spare *spare = pod->spare;

	if (!vmm_is_loaded(pod->vmm) || vmm_busy(pod->vmm)) {
		timer_start(spare->poll, POLL_MS);
		return;
	}
	timer_stop(spare->deadline);
	spare->config.changed(spare->config.ctx, NULL);
}

static void ignore_calls(UNUSED void *ctx)
{
}

static void stop(struct pod *pod)
{
	guest_hold(pod->guest, ignore_calls, NULL);
	vmm_stop(pod->vmm);
	timer_start(pod->spare->poll, POLL_MS);
}

static void on_rehearsed(void *pod, const struct error *failure)
{
	if (failure)
		pod_stop(pod, failure);
	else
		stop(pod);
}

static void rehearse(void *ctx, const struct error *failure)
{
	struct pod *pod = ctx;
	struct batch *batch = &pod->spare->rehearsal;

	*batch = (struct batch){ .guest = pod->guest, .done = on_rehearsed, .ctx = pod };
	if (failure)
		batch->failure = *failure;
	setup_rehearse(batch);
	batch_close(batch);
}

static void on_answer(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct pod *pod = ctx;

	if (failure)
		pod_stop(pod, failure);
	else
		vmm_add_stand_in(pod->vmm, rehearse, pod);
}

static int launch(struct pod *pod, struct error *err)
{
	struct spare *spare = pod->spare;
	const char *origin = spare->config.origin;
	bool saved = spare->config.of_snapshot;
	int r;

	spare->origin = open(origin, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (spare->origin < 0)
		return error_set(err, errno, "open %s", origin);
	r = saved ? vm_make_home(pod, err) ?: restore_link_vm(pod, origin, err)
		  : vm_hold(&pod->vm, origin, err)
			    ?: machine_load(origin, &pod->vm.machine, err)
			    ?: vm_copy_disk(pod, origin, err);
	if (r == 0)
		r = saved ? vm_launch(pod, VMM_SAVED, pod->footprint.directory, err)
			  : vm_launch(pod, VMM_CLONE, origin, err);
	if (r < 0)
		return r;
	vmm_set_oom_score(pod->vmm, JAIL_BUILDER_OOM_SCORE);
	if (saved)
		stop(pod);
	vmm_restore(pod->vmm);
	return saved ? 0 : guest_call(pod->guest, "Check", NULL, 0, on_answer, pod, err);
}

int spare_prepare(struct pod *pod, const struct spare_config *config, struct error *err)
{
	struct spare *spare = malloc(sizeof(*spare));
	int r;

	if (!spare)
		return error_oom(err);
	*spare = (struct spare){ .config = *config,
				 .origin = -1,
				 .poll = timer_new(await_stop, pod),
				 .deadline = timer_new(on_deadline, pod) };
	pod->spare = spare;
	r = spare->poll && spare->deadline ? footprint_init_spare(&pod->footprint, err)
					   : error_oom(err);
	if (r < 0 || (r = pod_make_network(pod, err)) < 0 || (r = launch(pod, err)) < 0) {
		spare_discard(pod);
		return r;
	}
	timer_start(spare->deadline, PREPARE_MS);
	return 0;
}

/* ---- Serving a pod ---- */

int spare_move_in(struct pod *pod, struct footprint *footprint, struct error *err)
{
	auto_with(child_free) struct child *keeper = NULL;

	if (rename(pod->footprint.directory, footprint->directory) < 0)
		return error_set(err, errno, "take over %s", pod->footprint.directory);
	footprint_done(&pod->footprint);
	pod->footprint = *footprint;
	*footprint = (struct footprint){ 0 };
	vmm_set_oom_score(pod->vmm, 0);
	return footprint_occupy(&pod->footprint, &keeper, err)
		       ?: vmm_move(pod->vmm, &pod->footprint.cgroup, err);
}

/* The name is no proof: a snapshot that is found damaged is replaced under the same one. */
static bool came_from(const struct spare *spare, const char *directory)
{
	struct stat ours, named;

	return fstat(spare->origin, &ours) == 0 && stat(directory, &named) == 0 &&
	       ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
}

void spare_settle(struct pod *pod, const char *directory)
{
	if (!pod->spare)
		return;
	if (!came_from(pod->spare, directory) || settings_kata_guest() ||
	    json_flag(pod->plan, "restore", "disksOnly") ||
	    vm_largest_volume(pod->plan) > pod->vm.largest_volume) {
		log_info("the spare VM does not fit this pod");
		presence_keep_scope(pod, NULL);
		spare_discard(pod);
		return;
	}
	log_info("a spare VM served this start");
	spare_free(take_ptr(&pod->spare));
}
