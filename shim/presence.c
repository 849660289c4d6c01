/*
 * A sleep saves the memory and the devices to the pod's directory, and kills the VMM. The disk
 * stays where it is. The shim keeps both ends of the serial ports and gives the same ones to the
 * next VMM, so to the agent nothing has happened, and open calls stay open.
 */
#include "shim/presence.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "lib/vmm_save.h"
#include "shim/audit/lifecycle.h"
#include "shim/capture.h"
#include "shim/idle.h"
#include "shim/inbound.h"
#include "shim/pod.h"

#include <stdio.h>

#define DRAFT "draft"

static void on_wanted(void *pod)
{
	presence_wake(pod);
}

bool presence_is_awake(const struct pod *pod)
{
	return pod->presence.state == PRESENCE_AWAKE;
}

void presence_set(struct pod *pod, enum presence_state state)
{
	pod->presence.state = state;
	if (state == PRESENCE_AWAKE)
		pod->presence.wanted = false;
	inbound_set_dormant(pod->inbound, state != PRESENCE_AWAKE, on_wanted, pod);
	idle_note_presence(pod->idle);
}

void presence_hold_calls(struct pod *pod)
{
	guest_hold(pod->guest, on_wanted, pod);
}

/* ---- Coming back ---- */

static void fail_wake(struct pod *pod, const struct error *why)
{
	struct error failure;

	error_msg(&failure, EIO, "wake the VM: %s", why->message);
	pod_stop(pod, &failure);
}

static void on_thawed(void *pod, UNUSED const void *response, const struct error *failure)
{
	if (failure)
		fail_wake(pod, failure);
}

static void thaw(struct pod *pod, ttrpc_reply_fn *fn, void *ctx)
{
	struct error err;

	if (guest_call_ahead(pod->guest, "Thaw", NULL, fn, ctx, &err) < 0)
		fail_wake(pod, &err);
	guest_release(pod->guest);
}

void presence_resume(struct pod *pod, ttrpc_reply_fn *fn, void *ctx)
{
	vmm_continue(pod->vmm);
	thaw(pod, fn ?: on_thawed, fn ? ctx : pod);
}

/* Waiting for an answer means that the time sent next is still the time when it arrives. */
static void on_answer(void *ctx, UNUSED const void *response, const struct error *failure)
{
	Grpc__SetGuestDateTimeRequest now = guest_time_now();
	struct pod *pod = ctx;

	if (failure)
		fail_wake(pod, failure);
	if (pod->state != POD_RUNNING)
		return;
	if (pod->presence.launched_ms) {
		pod_log_answer(pod->presence.launched_ms);
		lifecycle_note(pod, "woke", NULL, NULL);
	}
	pod->presence.launched_ms = 0;
	guest_call_ahead(pod->guest, "SetGuestDateTime", &now, NULL, NULL, NULL);
	thaw(pod, on_thawed, pod);
	presence_set(pod, PRESENCE_AWAKE);
}

static void await_answer(struct pod *pod)
{
	struct error err;

	presence_set(pod, PRESENCE_WAKING);
	if (guest_call_ahead(pod->guest, "Check", NULL, on_answer, pod, &err) < 0)
		fail_wake(pod, &err);
}

void presence_revive(struct pod *pod)
{
	vmm_continue(pod->vmm);
	await_answer(pod);
}

static void relaunch(struct pod *pod)
{
	struct error err;

	pod->presence.launched_ms = clock_monotonic_ms();
	if (vm_launch(pod, VMM_SAVED, pod->footprint.directory, &err) < 0) {
		fail_wake(pod, &err);
		return;
	}
	child_free(take_ptr(&pod->presence.keeper));
	vmm_restore(pod->vmm);
	await_answer(pod);
}

static void remove_draft(const struct pod *pod)
{
	auto_free char *draft = text_format("%s/" DRAFT, pod->footprint.directory);

	if (draft)
		fs_remove_tree(AT_FDCWD, draft, NULL);
}

void presence_stay(struct pod *pod)
{
	if (pod->presence.state != PRESENCE_LEAVING)
		return;
	if (capture_end(pod))
		presence_resume(pod, NULL, NULL);
	remove_draft(pod);
	presence_set(pod, PRESENCE_AWAKE);
}

static void on_alarm(void *ctx)
{
	struct pod *pod = ctx;

	if (pod->state != POD_RUNNING || !pod->presence.wanted)
		return;
	presence_stay(pod);
	if (pod->presence.state == PRESENCE_ASLEEP)
		relaunch(pod);
}

void presence_wake(struct pod *pod)
{
	if (presence_is_awake(pod) || !pod->presence.alarm)
		return;
	pod->presence.wanted = true;
	timer_start(pod->presence.alarm, 0);
}

/* ---- Leaving ---- */

/* systemd removes a scope that is empty, and kubelet then finds the pod's slice wanting. */
int presence_keep_scope(struct pod *pod, struct error *err)
{
	if (!text_equal(strrchr(pod->footprint.cgroup.path, '.'), ".scope"))
		return 0;
	return footprint_occupy(&pod->footprint, &pod->presence.keeper, err);
}

/* The VMM has the old files open, and the next one is started only once both are in place. */
static int publish(const struct pod *pod, struct error *err)
{
	auto_close int home = open(pod->footprint.directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	/* ext4 would first write out a file that replaces another. */
	unlinkat(home, TEMPLATE_MEMORY, 0);
	if (renameat(home, DRAFT "/" SNAPSHOT_MEMORY, home, TEMPLATE_MEMORY) < 0 ||
	    renameat(home, DRAFT "/" SNAPSHOT_STATE, home, TEMPLATE_STATE) < 0)
		return error_set(err, errno, "keep the saved VM");
	return 0;
}

static void refuse_sleep(struct pod *pod, const struct error *why)
{
	struct error failure;

	error_msg(&failure, EIO, "The sandbox stays awake: %s", why->message);
	node_link_notice(pod->node, "SleepFailed", true, failure.message);
	idle_note_failure(pod->idle);
	presence_stay(pod);
}

static void on_captured(void *ctx, const struct error *failure)
{
	static const struct error sleeping = { ECANCELED, "the VM went to sleep" };
	struct pod *pod = ctx;
	struct error err;

	if (failure) {
		refuse_sleep(pod, failure);
	} else if (pod->presence.wanted) {
		presence_stay(pod);
	} else if (publish(pod, &err) < 0 || presence_keep_scope(pod, &err) < 0) {
		refuse_sleep(pod, &err);
	} else {
		capture_end(pod);
		remove_draft(pod);
		presence_set(pod, PRESENCE_DOZING);
		vmm_kill(pod->vmm, &sleeping);
	}
}

void presence_sleep(struct pod *pod)
{
	auto_free char *draft = NULL;
	struct error err;

	if (pod->state != POD_RUNNING || !presence_is_awake(pod) || pod->capture)
		return;
	presence_set(pod, PRESENCE_LEAVING);
	draft = text_format("%s/" DRAFT, pod->footprint.directory);
	if ((draft ? fs_make_dirs(AT_FDCWD, draft, 0700, &err) : error_oom(&err)) < 0 ||
	    capture_start(pod, &(struct capture_config){ draft, .done = on_captured, .ctx = pod },
			  &err) < 0)
		refuse_sleep(pod, &err);
}

bool presence_vmm_ended(struct pod *pod)
{
	if (pod->state != POD_RUNNING || pod->presence.state != PRESENCE_DOZING)
		return false;
	vmm_free(take_ptr(&pod->vmm));
	presence_set(pod, PRESENCE_ASLEEP);
	lifecycle_note(pod, "slept", NULL, NULL);
	timer_start(pod->presence.alarm, 0);
	return true;
}

int presence_init(struct pod *pod, struct error *err)
{
	pod->presence.alarm = timer_new(on_alarm, pod);
	return pod->presence.alarm ? 0 : error_oom(err);
}

void presence_done(struct pod *pod)
{
	timer_free(take_ptr(&pod->presence.alarm));
	child_free(take_ptr(&pod->presence.keeper));
	pod->presence = (struct presence){ 0 };
}
