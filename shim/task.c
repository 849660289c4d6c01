#include "shim/task.h"

#include "lib/text.h"
#include "lib/version.h"
#include "shim/adjust.h"
#include "shim/stats.h"

#include <signal.h>
#include <utlist.h>

struct target {
	struct container *container;
	struct process *process;
};

static int find(struct tasks *tasks, const char *id, const char *exec_id, struct target *ret,
		struct error *err)
{
	struct container *container = container_find(tasks->containers, id);
	struct process *process = container ? container_find_process(container, exec_id) : NULL;

	if (!container)
		return error_msg(err, ENOENT, "no container %s", id);
	if (!process)
		return error_msg(err, ENOENT, "no process %s in container %s", exec_id, id);
	*ret = (struct target){ container, process };
	return 0;
}

/* For a handler whose work, if it succeeded, needs only an empty reply. */
static int acknowledge(struct ttrpc_call *call, int result)
{
	if (result == 0)
		ttrpc_reply(call, NULL);
	return result;
}

static int on_create(void *ctx, struct ttrpc_call *call, const void *request, struct error *err)
{
	struct tasks *tasks = ctx;

	return container_create(&tasks->containers, &tasks->pod, request, call, err);
}

static int on_start(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ProcessRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	return r < 0 ? r : container_start(target.container, target.process, call, err);
}

static int on_exec(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ExecRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	return r < 0 ? r : acknowledge(call, container_add_exec(target.container, request, err));
}

static int on_kill(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__KillRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	if (r < 0)
		return r;
	return acknowledge(call,
			   process_signal(target.process, request->signal, request->all, err));
}

static int on_wait(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ProcessRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	return r < 0 ? r : process_wait(target.process, call, err);
}

static int on_delete(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ProcessRequest *request = message;
	Task__DeleteResponse response = TASK__DELETE_RESPONSE__INIT;
	Events__TaskDelete event = EVENTS__TASK_DELETE__INIT;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	if (r < 0)
		return r;
	if (process_is_live(target.process))
		return error_msg(err, EBUSY, "process %s is running", target.process->id);
	/* No event of a task may follow its deletion, so the exits of its execs go first. */
	if (target.process->kind == PROCESS_EXEC)
		process_end(target.process, STATUS_SIGNALLED(SIGKILL));
	else
		container_end(target.container, STATUS_SIGNALLED(SIGKILL));
	response.pid = event.pid = target.process->pid;
	response.exit_status = event.exit_status = target.process->exit_status;
	response.exited_at = event.exited_at = &target.process->exited_at;
	ttrpc_reply(call, &response);

	if (target.process->kind == PROCESS_EXEC) {
		container_remove_exec(target.container, target.process);
		return 0;
	}
	event.container_id = target.process->id;
	events_publish("/tasks/delete", &event);
	container_free(target.container);
	return 0;
}

static int on_resize(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ResizePtyRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	if (r == 0)
		process_resize(target.process, request->width, request->height);
	return acknowledge(call, r);
}

static int on_close_io(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__CloseIORequest *request = message;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	if (r == 0 && request->close_stdin)
		process_close_input(target.process);
	return acknowledge(call, r);
}

static int on_pause(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__TaskRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	return r < 0 ? r : adjust_pause(target.container, call, err);
}

static int on_resume(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__TaskRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	return r < 0 ? r : adjust_resume(target.container, call, err);
}

static int on_update(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__UpdateRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	return r < 0 ? r : adjust_limits(target.container, request->resources, call, err);
}

static int on_state(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__ProcessRequest *request = message;
	Task__StateResponse response = TASK__STATE_RESPONSE__INIT;
	struct target target;
	int r = find(tasks, request->id, request->exec_id, &target, err);

	if (r < 0)
		return r;
	response.id = target.process->id;
	response.exec_id = request->exec_id;
	response.bundle = target.container->bundle;
	response.pid = target.process->pid;
	response.status = target.process->status;
	response.stdin_path = target.process->paths.in;
	response.stdout_path = target.process->paths.out;
	response.stderr_path = target.process->paths.err;
	response.terminal = target.process->paths.terminal;
	if (response.status == TASK__STATUS__STOPPED) {
		response.exit_status = target.process->exit_status;
		response.exited_at = &target.process->exited_at;
	}
	reply_with_state(target.process, call, &response);
	return 0;
}

/* Never empty: after a restart containerd would drop such a task, and its exit status with it. */
static int on_pids(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__TaskRequest *request = message;
	Task__PidsResponse response = TASK__PIDS_RESPONSE__INIT;
	Task__PidResponse only = TASK__PID_RESPONSE__INIT;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	if (r < 0)
		return r;
	only.pid = target.process->pid;
	response.processes = (Task__PidResponse *[]){ &only };
	response.n_processes = 1;
	ttrpc_reply(call, &response);
	return 0;
}

static int on_stats(void *tasks, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Task__TaskRequest *request = message;
	struct target target;
	int r = find(tasks, request->id, "", &target, err);

	return r < 0 ? r : stats_request(target.process, call, err);
}

static int on_connect(void *ctx, struct ttrpc_call *call, const void *message,
		      UNUSED struct error *err)
{
	const Task__TaskRequest *request = message;
	Task__ConnectResponse response = TASK__CONNECT_RESPONSE__INIT;
	struct tasks *tasks = ctx;
	struct container *container = container_find(tasks->containers, request->id);

	response.shim_pid = getpid();
	response.task_pid = container ? container->first->pid : 0;
	response.version = (char *)SUNABA_VERSION;
	ttrpc_reply(call, &response);
	return 0;
}

/* It comes after each container's Delete. */
static int on_shutdown(void *ctx, struct ttrpc_call *call, UNUSED const void *request,
		       UNUSED struct error *err)
{
	struct tasks *tasks = ctx;

	ttrpc_reply(call, NULL);
	if (!tasks->containers)
		tasks->shut_down();
	return 0;
}

static const struct ttrpc_method methods[] = {
	{ "Create", on_create },
	{ "Start", on_start },
	{ "Exec", on_exec },
	{ "Kill", on_kill },
	{ "Wait", on_wait },
	{ "Delete", on_delete },
	{ "ResizePty", on_resize },
	{ "CloseIO", on_close_io },
	{ "Pause", on_pause },
	{ "Resume", on_resume },
	{ "Update", on_update },
	{ "State", on_state },
	{ "Pids", on_pids },
	{ "Stats", on_stats },
	{ "Connect", on_connect },
	{ "Shutdown", on_shutdown },
	{ 0 },
};

const struct ttrpc_service task_services[] = { { &task__task__descriptor, methods }, { 0 } };

void tasks_pod_started(struct tasks *tasks)
{
	container_pod_started(container_find(tasks->containers, tasks->pod.id));
}

void tasks_pod_expired(struct tasks *tasks, const struct error *why)
{
	struct container *container;
	struct process *exec;

	DL_FOREACH(tasks->containers, container) {
		process_explain_end(container->first, why);
		DL_FOREACH(container->execs, exec)
			process_explain_end(exec, why);
	}
}

void tasks_pod_stopped(struct tasks *tasks, const struct error *failure)
{
	static const struct error stopped = { ECANCELED, "the pod was stopped" };
	struct container *container, *next;

	DL_FOREACH_SAFE(tasks->containers, container, next) {
		if (container->creating)
			container_created(container, failure ? failure : &stopped);
		else
			container_end(container, failure ? STATUS_LOST : STATUS_SIGNALLED(SIGKILL));
	}
}
