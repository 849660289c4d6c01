/* Signals to a process: those that wait for a save, and those that the guest ignores. */
#include "lib/clock.h"
#include "shim/process_private.h"

#include <signal.h>

/* A guest that lets SIGKILL go unanswered for this long is frozen, or lying. */
#define KILL_DEADLINE_MS (20 * 1000)
#define STOP_POLL_MS 20

bool process_defer_stop(struct process *process)
{
	int64_t now_ms = clock_monotonic_ms();

	process->stop.since_ms = process->stop.since_ms ?: now_ms;
	if (!errand_stop_must_wait(process->pod->plan, now_ms - process->stop.since_ms))
		return false;
	timer_start(process->stop.timer, STOP_POLL_MS);
	return true;
}

void process_on_kill_deadline(void *ctx)
{
	struct process *process = ctx;
	struct error why;

	if (process->kind == PROCESS_EXEC) {
		process_end(process, STATUS_SIGNALLED(SIGKILL));
		return;
	}
	error_msg(&why, EIO, "the guest did not end container %s within %d s of SIGKILL",
		  process->id, KILL_DEADLINE_MS / 1000);
	pod_stop(process->pod, &why);
}

static void send_signal(struct process *process, unsigned signal, bool all)
{
	Grpc__SignalProcessRequest request = GRPC__SIGNAL_PROCESS_REQUEST__INIT;

	request.container_id = process->container_id;
	/* CRI sets "all" when it cleans up an exec, and does not mean the whole container. */
	request.exec_id = all && process->kind == PROCESS_FIRST ? "" : process->id;
	request.signal = signal;
	request.with_family = process->timed_out;
	presence_stay(process->pod);
	guest_tell(process->pod->guest, "SignalProcess", &request);
	if (signal == SIGKILL && !process->exited && !timer_running(process->kill_deadline))
		timer_start(process->kill_deadline, KILL_DEADLINE_MS);
}

void process_kill(struct process *process)
{
	if (process->status != TASK__STATUS__STOPPED)
		send_signal(process, SIGKILL, false);
}

void process_on_stop_due(void *ctx)
{
	struct process *process = ctx;

	if (process->kind == PROCESS_EXEC)
		process_launch(process);
	/* A saved workload must do nothing more, and one not yet adopted has done nothing. */
	else if (process->pod->snapshot.saved || process->detached)
		pod_stop(process->pod, NULL);
	else if (!process_defer_stop(process))
		send_signal(process, process->stop.signal, process->stop.all);
}

/* Never waits for the guest: any error here could leave the pod terminating for ever. */
int process_signal(struct process *process, unsigned signal, bool all, struct error *err)
{
	bool started = process_is_live(process) || process->starting;

	if (process->status == TASK__STATUS__STOPPED)
		return error_msg(err, ENOENT, "process already finished");
	if (process->kind == PROCESS_SANDBOX) {
		if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT)
			pod_stop(process->pod, NULL);
		return 0;
	}
	if (!started && process->kind == PROCESS_EXEC)
		return error_msg(err, EBUSY, "process not started");
	if (!started || (process->detached && process->kind == PROCESS_EXEC)) {
		process_end(process, STATUS_SIGNALLED(signal));
	} else if (process->kind == PROCESS_EXEC) {
		send_signal(process, signal, all);
	} else {
		process->stop.signal = signal;
		process->stop.all = all;
		process_on_stop_due(process);
	}
	return 0;
}
