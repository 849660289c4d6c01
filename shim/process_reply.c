/* What containerd is told of a process, and when. */
#include "lib/ttrpc_wire.h"
#include "shim/process_private.h"

#include <utlist.h>

#define REOPEN_LOG_MS 200

struct waiter {
	struct process *process;
	struct ttrpc_call *call;
	struct waiter *prev, *next;
};

void reply_with_pid(const struct process *process, struct ttrpc_call *call)
{
	Task__PidResponse response = TASK__PID_RESPONSE__INIT;

	response.pid = process->pid;
	ttrpc_reply(call, &response);
}

struct late_reply {
	struct process *process;
	struct ttrpc_call *call;
	void *response;
	struct timer *timer;
	struct late_reply *prev, *next;
};

static void late_reply_free(struct late_reply *late)
{
	if (!late)
		return;
	message_free(late->response);
	timer_free(late->timer);
	free(late);
}

static void send_late(void *ctx)
{
	struct late_reply *late = ctx;

	DL_DELETE(late->process->late_replies, late);
	ttrpc_reply(late->call, late->response);
	late_reply_free(late);
}

/*
 * A containerd that has restarted opens a task's fifos in the background, and gives that up as soon
 * as it hears that the task has stopped. A quick answer would lose the log's last lines.
 */
void reply_with_state(struct process *process, struct ttrpc_call *call,
		      const Task__StateResponse *state)
{
	auto_buf struct buf packed = { 0 };
	struct late_reply *late = NULL;

	if (process->status == TASK__STATUS__STOPPED && process->fifos &&
	    fifos_hold_unread_log(process->fifos) && message_pack(&packed, state) == 0 &&
	    (late = malloc(sizeof(*late))))
		*late = (struct late_reply){ .process = process,
					     .call = call,
					     .response = message_unpack(state->base.descriptor,
									buf_span(&packed)),
					     .timer = timer_new(send_late, late) };
	if (late && late->response && late->timer) {
		DL_APPEND(process->late_replies, late);
		timer_start(late->timer, REOPEN_LOG_MS);
		return;
	}
	late_reply_free(late);
	ttrpc_reply(call, state);
}

void process_flush_replies(struct process *process)
{
	struct late_reply *late, *next;

	DL_FOREACH_SAFE(process->late_replies, late, next)
		send_late(late);
}

static void reply_with_exit(struct process *process, struct ttrpc_call *call)
{
	Task__WaitResponse response = TASK__WAIT_RESPONSE__INIT;

	response.exit_status = process->exit_status;
	response.exited_at = &process->exited_at;
	ttrpc_reply(call, &response);
}

static void forget_waiter(void *ctx, UNUSED struct ttrpc_call *call)
{
	struct waiter *waiter = ctx;

	DL_DELETE(waiter->process->waiters, waiter);
	free(waiter);
}

int process_wait(struct process *process, struct ttrpc_call *call, struct error *err)
{
	struct waiter *waiter;

	if (process->status == TASK__STATUS__STOPPED) {
		reply_with_exit(process, call);
		return 0;
	}
	waiter = malloc(sizeof(*waiter));
	if (!waiter)
		return error_oom(err);
	*waiter = (struct waiter){ .process = process, .call = call };
	DL_APPEND(process->waiters, waiter);
	ttrpc_on_cancel(call, forget_waiter, waiter);
	return 0;
}

void process_answer_waiters(struct process *process)
{
	struct waiter *waiter, *next;

	DL_FOREACH_SAFE(process->waiters, waiter, next) {
		reply_with_exit(process, waiter->call);
		free(waiter);
	}
	process->waiters = NULL;
}
