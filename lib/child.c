#include "lib/child.h"

#include "lib/loop.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define MAX_FDS 32

struct child {
	pid_t pid;
	int pidfd;
	struct watch *watch; /* NULL once reaped */
	void (*exited)(void *ctx, int status);
	void *ctx;
	bool abandoned;
};

/* In a child: the pipe that carries a failure to the parent, and closes at the exec. */
static int report_fd = -1;

int child_die_with_parent(struct error *err)
{
	struct pollfd report = { .fd = report_fd };

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return error_set(err, errno, "ask to die with the parent");
	/* getppid() says nothing in a new pid namespace, but only the parent reads the pipe. */
	if (poll(&report, 1, 0) != 0)
		return error_msg(err, ESRCH, "the parent is gone");
	return 0;
}

static int arrange_fds(const int *fds, size_t n_fds, struct error *err)
{
	int copies[MAX_FDS], moved = fcntl(report_fd, F_DUPFD_CLOEXEC, MAX_FDS);

	if (moved < 0 || n_fds > MAX_FDS)
		return error_set(err, EMFILE, "pass descriptors");
	report_fd = moved;
	for (size_t i = 0; i < n_fds; i++) {
		int fd = fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);

		copies[i] = fcntl(fd, F_DUPFD_CLOEXEC, MAX_FDS);
		if (copies[i] < 0)
			return error_set(err, errno, "pass descriptor %zu", i);
	}
	for (size_t i = 0; i < n_fds; i++)
		if (dup2(copies[i], (int)i) < 0)
			return error_set(err, errno, "pass descriptor %zu", i);
	if (close_range(n_fds, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
		return error_set(err, errno, "close other descriptors");
	return 0;
}

static _Noreturn void run(const struct child_spec *spec)
{
	struct error err = { 0 };
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	if (child_die_with_parent(&err) == 0 && arrange_fds(spec->fds, spec->n_fds, &err) == 0)
		spec->exec(spec->arg, &err);
	_exit(write(report_fd, &err, sizeof(err)) < 0 ? 126 : 127);
}

static void on_exit_ready(void *ctx, UNUSED unsigned events)
{
	struct child *child = ctx;
	siginfo_t info = { 0 };

	if (waitid(P_PIDFD, child->pidfd, &info, WEXITED | WNOHANG) == 0 && info.si_pid == 0)
		return;
	watch_free(take_ptr(&child->watch));
	if (child->abandoned)
		child_free(child);
	else
		child->exited(child->ctx,
			      info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status);
}

/* Signals stay blocked until the child has dropped the parent's handlers. */
static pid_t start(const struct child_spec *spec, const int report[2], int *ret_pidfd)
{
	sigset_t all, before;
	pid_t pid;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	pid = syscall(SYS_clone, spec->clone_flags | CLONE_PIDFD | SIGCHLD, NULL, ret_pidfd);
	if (pid == 0) {
		close(report[0]);
		report_fd = report[1];
		run(spec);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	return pid;
}

int child_spawn(const struct child_spec *spec, struct child **ret, struct error *err)
{
	auto_with(child_free) struct child *child = malloc(sizeof(*child));
	auto_close int reader = -1, writer = -1;
	struct error failure;
	int report[2];

	if (!child)
		return error_oom(err);
	*child = (struct child){ .pidfd = -1, .exited = spec->exited, .ctx = spec->ctx };
	if (pipe2(report, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	reader = report[0];
	writer = report[1];
	child->pid = start(spec, report, &child->pidfd);
	if (child->pid < 0)
		return error_set(err, errno, "create a process");
	close_fd(&writer);

	child->watch = watch_new(child->pidfd, on_exit_ready, child);
	if (!child->watch) {
		child_kill(child, SIGKILL);
		waitpid(child->pid, NULL, 0);
		return error_oom(err);
	}
	watch_set(child->watch, WATCH_READ);
	if (TEMP_FAILURE_RETRY(read(reader, &failure, sizeof(failure))) == sizeof(failure))
		return error_msg(err, failure.code, "%s", failure.message);
	*ret = take_ptr(&child);
	return 0;
}

pid_t child_pid(const struct child *child)
{
	return child->pid;
}

void child_kill(struct child *child, int signal)
{
	pidfd_send_signal(child->pidfd, signal, NULL, 0);
}

void child_free(struct child *child)
{
	if (!child)
		return;
	if (child->watch) {
		child->abandoned = true;
		child_kill(child, SIGKILL);
		return;
	}
	close_fd(&child->pidfd);
	free(child);
}
