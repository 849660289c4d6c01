#include "agent/process.h"

#include "agent/family.h"
#include "agent/terminal.h"
#include "agent/waiters.h"
#include "lib/loop.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/text.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <utlist.h>

struct process {
	const struct cgroup *cgroup;
	char *id;
	pid_t pid, leader;
	enum {
		PREPARING, /* a first process, building its container */
		PREPARED,
		STARTING,
		STARTED, /* or failed: the child has nothing more to report */
	} stage;
	const struct process_owner *owner; /* only a first process has one */
	void (*stopped)(void *ctx);	   /* set while the agent serves it */
	void *ctx;
	struct streams *streams;

	int report_fd;
	struct watch *reports;
	struct ttrpc_call *start_call;

	uint64_t earlier_oom_kills;
	int status;
	bool oom_killed;
	struct waiter *awaiting, *deleting;
	struct process *prev, *next;
};

static struct process *processes;
static int child_signals = -1;
static void (*after_reaping)(pid_t pid, int wait_status);

static bool is_running(const struct process *process)
{
	return process->pid || process->stopped;
}

static void process_free(struct process *process)
{
	struct error gone;

	if (process->stopped)
		process->stopped(process->ctx);
	error_msg(&gone, ENOENT, "the process was deleted");
	if (process->start_call)
		ttrpc_fail(process->start_call, &gone);
	waiters_fail(&process->awaiting, &gone);
	waiters_fail(&process->deleting, &gone);
	terminal_dismiss(process->leader, true);
	DL_DELETE(processes, process);
	watch_free(process->reports);
	close_fd(&process->report_fd);
	streams_free(process->streams);
	free(process->id);
	free(process);
}
DEFINE_CLEANUP(struct process *, process_free)

/* ---- From fork to exec ---- */

/* Returns whether the process still exists. */
static bool end_launch(struct process *process, struct error *failure)
{
	bool was_preparing = process->stage == PREPARING;

	process->stage = STARTED;
	watch_free(take_ptr(&process->reports));
	close_fd(&process->report_fd);
	if (!failure) {
		if (process->start_call)
			ttrpc_reply(take_ptr(&process->start_call), NULL);
		return true;
	}

	/* Whatever the cause, its code must not pass for news about the container itself. */
	error_prefix(failure, "unable to start container process");
	failure->code = ENOEXEC;
	if (process->pid)
		kill(process->pid, SIGKILL);
	if (process->start_call)
		ttrpc_fail(take_ptr(&process->start_call), failure);
	if (!process->owner) {
		process_free(process);
		return false;
	}
	if (was_preparing)
		process->owner->prepared(process->ctx, failure);
	return true;
}

/* Returns whether the process still exists. */
static bool read_reports(struct process *process)
{
	while (process->reports) {
		struct launch_report report;
		int fd, r = launch_receive(process->report_fd, &report, &fd);

		if (r == -EAGAIN)
			break;
		if (r == 0 && process->stage != PREPARING)
			return end_launch(process, NULL);
		if (r <= 0) {
			bool oom = cgroup_oom_kills(process->cgroup) > process->earlier_oom_kills;

			error_msg(&report.error, ESRCH, "it was killed during setup%s",
				  oom ? ", for lack of memory (is the limit too low?)" : "");
			return end_launch(process, &report.error);
		}
		if (report.kind == LAUNCH_FAILED ||
		    (report.kind == LAUNCH_TERMINAL &&
		     streams_attach_terminal(process->streams, fd, &report.error) < 0))
			return end_launch(process, &report.error);
		if (report.kind == LAUNCH_PREPARED && process->stage == PREPARING) {
			process->stage = PREPARED;
			process->owner->prepared(process->ctx, NULL);
		}
	}
	return true;
}

static void on_report(void *ctx, UNUSED unsigned events)
{
	read_reports(ctx);
}

static int fork_child(struct process *process, const struct launch *launch, struct error *err)
{
	int stdio[3] = { -1, -1, -1 }, pair[2], r = 0;
	auto_close int child_end = -1;
	struct launched launched = { 0 };

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	process->report_fd = pair[0];
	child_end = pair[1];
	process->reports = watch_new(process->report_fd, on_report, process);
	if (!process->reports)
		return error_oom(err);
	watch_set(process->reports, WATCH_READ);

	if (!launch->process->terminal)
		r = streams_open_pipes(process->streams, stdio, err);
	if (r == 0)
		r = launch_fork(launch, stdio, child_end, &launched, err);
	process->pid = launched.pid;
	process->leader = launched.leader;
	for (size_t i = 0; i < ARRAY_SIZE(stdio); i++)
		close_fd(&stdio[i]);
	return r;
}

static int process_add(const struct cgroup *cgroup, const char *id, struct process **ret,
		       struct error *err)
{
	auto_with(process_free) struct process *process = NULL;

	if (process_find(cgroup, id))
		return error_msg(err, EEXIST, "process %s already exists", id);
	process = malloc(sizeof(*process));
	if (!process)
		return error_oom(err);
	*process = (struct process){
		.cgroup = cgroup,
		.id = strdup(id),
		.streams = streams_new(),
		.report_fd = -1,
	};
	DL_APPEND(processes, process);
	if (!process->id || !process->streams)
		return error_oom(err);
	*ret = take_ptr(&process);
	return 0;
}

static int process_new(const struct cgroup *cgroup, const char *id, const struct launch *launch,
		       struct process **ret, struct error *err)
{
	auto_with(process_free) struct process *process = NULL;
	int r;

	if (!launch->process || !launch->process->user || launch->process->n_args == 0)
		return error_msg(err, EINVAL, "a process needs a user and a command");
	r = process_add(cgroup, id, &process, err);
	if (r != 0)
		return r;
	process->earlier_oom_kills = launch->spec ? 0 : cgroup_oom_kills(cgroup);
	r = fork_child(process, launch, err);
	if (r == 0)
		*ret = take_ptr(&process);
	return r;
}

int process_create_first(const struct cgroup *cgroup, const char *id, const struct launch *launch,
			 const struct process_owner *owner, void *ctx, struct process **ret,
			 struct error *err)
{
	int r = process_new(cgroup, id, launch, ret, err);

	if (r < 0)
		return r;
	(*ret)->owner = owner;
	(*ret)->ctx = ctx;
	return 0;
}

int process_start(struct process *process, struct ttrpc_call *call, struct error *err)
{
	if (process->stage != PREPARED)
		return error_msg(err, EBUSY, "container %s is not waiting to start", process->id);
	if (send(process->report_fd, "", 1, MSG_NOSIGNAL) < 0)
		return error_set(err, errno, "start container %s", process->id);
	process->stage = STARTING;
	process->start_call = call;
	return 0;
}

int process_exec(const struct cgroup *cgroup, const char *id, const struct launch *launch,
		 struct ttrpc_call *call, struct error *err)
{
	struct process *process;
	int r = process_new(cgroup, id, launch, &process, err);

	if (r != 0)
		return r;
	process->stage = STARTING;
	process->start_call = call;
	return 0;
}

int process_serve(const struct cgroup *cgroup, const char *id, void (*stopped)(void *ctx),
		  void *ctx, struct process **ret, struct error *err)
{
	int r = process_add(cgroup, id, ret, err);

	if (r != 0)
		return r;
	(*ret)->stage = STARTED;
	(*ret)->stopped = stopped;
	(*ret)->ctx = ctx;
	return 0;
}

/* ---- Exit ---- */

static void announce_exit(struct process *process)
{
	Sunaba__Agent__V1__AwaitExitResponse ours = SUNABA__AGENT__V1__AWAIT_EXIT_RESPONSE__INIT;
	Grpc__WaitProcessResponse katas = GRPC__WAIT_PROCESS_RESPONSE__INIT;
	bool deletes = process->deleting;

	ours.status = katas.status = process->status;
	ours.oom_killed = process->oom_killed;
	waiters_reply(&process->awaiting, &ours);
	waiters_reply(&process->deleting, &katas);
	if (deletes)
		process_delete(process, NULL);
}

void process_end(struct process *process, int status)
{
	process->stopped = NULL;
	process->status = status;
	streams_finish(process->streams);
	announce_exit(process);
}

static void record_exit(struct process *process, int wait_status)
{
	/* A command that was killed did not mean to leave anything behind. */
	terminal_dismiss(process->leader, WIFSIGNALED(wait_status));
	process->pid = process->leader = 0;
	if (!read_reports(process))
		return;
	process->status =
		WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
	/* The kernel counts a kill before it sends it, so this cannot come too early. */
	process->oom_killed = cgroup_oom_kills(process->cgroup) > process->earlier_oom_kills;
	streams_finish(process->streams);
	if (process->owner)
		process->owner->exited(process->ctx);
	announce_exit(process);
}

static void reap(UNUSED void *ctx, UNUSED unsigned events)
{
	struct signalfd_siginfo ignored;
	struct process *process;
	int status;
	pid_t pid;

	if (read(child_signals, &ignored, sizeof(ignored)) < 0)
		return;
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		DL_SEARCH_SCALAR(processes, process, pid, pid);
		if (process)
			record_exit(process, status);
		DL_SEARCH_SCALAR(processes, process, leader, pid);
		if (process)
			process->leader = 0;
		after_reaping(pid, status);
	}
}

int process_setup(void (*reaped)(pid_t pid, int wait_status), struct error *err)
{
	static struct watch *watch;
	sigset_t mask;

	/* With no handler installed, a child has only this mask to undo. */
	sigemptyset(&mask);
	sigaddset(&mask, SIGCHLD);
	sigprocmask(SIG_BLOCK, &mask, NULL);
	child_signals = signalfd(-1, &mask, SFD_CLOEXEC);
	watch = child_signals < 0 ? NULL : watch_new(child_signals, reap, NULL);
	if (!watch)
		return error_set(err, errno, "watch for exits");
	watch_set(watch, WATCH_READ);
	after_reaping = reaped;
	return 0;
}

int process_await(struct process *process, bool deletes, struct ttrpc_call *call, struct error *err)
{
	int r = waiters_add(deletes ? &process->deleting : &process->awaiting, call, err);

	if (r == 0 && !is_running(process))
		announce_exit(process);
	return r;
}

int process_signal(struct process *process, int signal, struct error *err)
{
	if (process->stopped) {
		process->stopped(process->ctx);
		process_end(process, 128 + signal);
		return 0;
	}
	if (!process->pid)
		return error_msg(err, ENOENT, "process already finished");
	if (kill(process->pid, signal) < 0)
		return error_set(err, errno, "send signal %d", signal);
	return 0;
}

int process_kill_family(struct process *process, struct error *err)
{
	if (!process->pid)
		return process_signal(process, SIGKILL, err);
	return family_kill(process->pid, process->leader ?: process->pid, err);
}

int process_delete(struct process *process, struct error *err)
{
	if (is_running(process))
		return error_msg(err, EBUSY, "process %s is still running", process->id);
	if (!process->owner)
		process_free(process);
	return 0;
}

/* ---- Lookup ---- */

struct process *process_find(const struct cgroup *cgroup, const char *id)
{
	struct process *process;

	DL_FOREACH(processes, process)
		if (process->cgroup == cgroup && text_equal(process->id, id))
			return process;
	return NULL;
}

pid_t process_pid(const struct process *process)
{
	return process->pid;
}

struct streams *process_streams(const struct process *process)
{
	return process->streams;
}

bool process_any_alive(const struct cgroup *cgroup)
{
	struct process *process;

	DL_FOREACH(processes, process)
		if (process->cgroup == cgroup && process->pid)
			return true;
	return false;
}

void process_free_all(const struct cgroup *cgroup)
{
	struct process *process, *next;

	DL_FOREACH_SAFE(processes, process, next)
		if (process->cgroup == cgroup)
			process_free(process);
}

/* ---- After a restore ---- */

void process_disown_execs(void)
{
	struct process *process, *next;

	DL_FOREACH_SAFE(processes, process, next)
		if (!process->owner)
			process_free(process);
}

int process_adopt(struct process *process, const char *id, struct error *err)
{
	char *copy = strdup(id);

	if (!copy)
		return error_oom(err);
	free(process->id);
	process->id = copy;
	streams_rebase(process->streams);
	return 0;
}
