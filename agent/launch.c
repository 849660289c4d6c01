/*
 * The agent has one thread, so the child of its fork runs ordinary code and reads the request in
 * its copy of memory. The order of steps is runc's. Until its exec the child is visible to the
 * container while still privileged; it inherits being non-dumpable, which keeps the container away
 * from its descriptors and memory (CVE-2016-9962).
 */
#include "agent/launch.h"

#include "agent/idle.h"
#include "agent/mount.h"
#include "agent/privileges.h"
#include "agent/program.h"
#include "agent/quota.h"
#include "agent/rootfs.h"
#include "agent/terminal.h"
#include "agent/trust.h"
#include "lib/text.h"

#include <inttypes.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define REPORT_FD 3
#define PROGRAM_FD 4 /* only for IDLE_COMMAND */
#define EXIT_LAUNCH_FAILED 255
#define PAUSE_USER 65535
#define ANSWER_TIMEOUT_MS (10 * 1000)

union fd_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static int send_terminal(int report_fd, int master)
{
	struct launch_report report = { .kind = LAUNCH_TERMINAL };
	union fd_message control = { .space = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &report, sizeof(report) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	control.header.cmsg_len = CMSG_LEN(sizeof(master));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), &master, sizeof(master));
	return sendmsg(report_fd, &message, 0);
}

int launch_receive(int fd, struct launch_report *ret, int *ret_fd)
{
	union fd_message control;
	struct msghdr message = { .msg_iov = &(struct iovec){ ret, sizeof(*ret) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t len = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);

	if (len <= 0)
		return len < 0 ? negative_errno(errno) : 0;
	*ret_fd = -1;
	if (CMSG_FIRSTHDR(&message))
		memcpy(ret_fd, CMSG_DATA(&control.header), sizeof(*ret_fd));
	ret->error.message[sizeof(ret->error.message) - 1] = '\0';
	return len == sizeof(*ret) ? 1 : -EPROTO;
}

/* ---- In the child ---- */

/* Owned by the user, so that it can open /dev/stdout and the like. */
static int adopt_stdio(const int stdio[3], uid_t owner, struct error *err)
{
	for (int i = 0; i < 3; i++)
		if (dup2(stdio[i], i) < 0 || fchown(i, owner, -1) < 0)
			return error_set(err, errno, "set up descriptor %d", i);
	return 0;
}

static int open_terminal(const struct launch *launch, int report_fd, int *ret_slave,
			 struct error *err)
{
	auto_close int master = -1, slave = -1;
	int r = terminal_open(launch->process->consolesize, &master, &slave, err);

	if (r < 0)
		return r;
	if (send_terminal(report_fd, master) < 0)
		return error_set(err, errno, "hand over the terminal");
	*ret_slave = take_fd(&slave);
	return 0;
}

static int open_console(const struct launch *launch, struct error *err)
{
	auto_close int slave = -1;
	int r;

	if ((r = open_terminal(launch, REPORT_FD, &slave, err)) < 0 ||
	    (r = terminal_bind_console(slave, err)) < 0)
		return r;
	return adopt_stdio((int[]){ slave, slave, slave }, launch->process->user->uid, err);
}

/*
 * Programs such as ripgrep take a pipe for input to read. It is the container's own device, whose
 * mode the container may change. If that has been removed, the closed pipe will do.
 */
static void read_from_null(struct root root)
{
	auto_close int fd = -1;

	if (rooted_open(root, "/dev/null", O_RDWR, &fd) == 0)
		dup2(fd, STDIN_FILENO);
}

static int set_sysctl(const char *key, const char *value, struct error *err)
{
	auto_free char *path = text_format("/proc/sys/%s", key);

	if (!path)
		return error_oom(err);
	if (strstr(key, ".."))
		return error_msg(err, EINVAL, "\"%s\" is not a sysctl", key);
	/* With a slash as its first separator, a key is a path already. Otherwise the two swap. */
	if (key[strcspn(key, "./")] == '.')
		for (char *c = path + strlen("/proc/sys/"); *c; c++)
			if (*c == '.' || *c == '/')
				*c = *c == '.' ? '/' : '.';
	return fs_set(AT_FDCWD, path, value, err);
}

static int build_container(const Grpc__Spec *spec, struct error *err)
{
	if (unshare(CLONE_NEWNS | CLONE_NEWCGROUP) < 0)
		return error_set(err, errno, "create namespaces");
	if (*spec->hostname && sethostname(spec->hostname, strlen(spec->hostname)) < 0)
		return error_set(err, errno, "set the hostname");
	for (size_t i = 0; i < spec->linux->n_sysctl; i++) {
		int r = set_sysctl(spec->linux->sysctl[i]->key, spec->linux->sysctl[i]->value, err);

		if (r < 0)
			return r;
	}
	return rootfs_enter(spec, err);
}

static bool has_leader(const struct launch *launch)
{
	return launch->process->terminal && !launch->spec;
}

static int begin_session(const Grpc__Process *process, struct error *err)
{
	char score[32];

	if (setsid() < 0)
		return error_set(err, errno, "leave the agent's session");
	snprintf(score, sizeof(score), "%" PRId64, process->oomscoreadj);
	return fs_set(AT_FDCWD, "/proc/self/oom_score_adj", score, err);
}

static bool is_idle(const struct launch *launch)
{
	return launch->spec && text_equal(launch->process->args[0], IDLE_COMMAND);
}

static int keep_idle_program(struct error *err)
{
	auto_close int fd = -1;
	int r = idle_open_program(&fd, err);

	if (r == 0 && dup3(fd, PROGRAM_FD, O_CLOEXEC) < 0)
		return error_set(err, errno, "keep the program of " IDLE_COMMAND);
	return r;
}

static int enter_container(const struct launch *launch, int peer_fd, struct error *err)
{
	int r = has_leader(launch) ? terminal_take_foreground(STDIN_FILENO, err)
				   : begin_session(launch->process, err);

	if (r == 0 && is_idle(launch))
		r = keep_idle_program(err);
	if (r < 0)
		return r;
	if (!launch->spec && setns(peer_fd, CLONE_NEWNS | CLONE_NEWCGROUP) < 0)
		return error_set(err, errno, "join the container");
	/* Now, or a waiting first process would hold other processes' pipes open. */
	if (close_range((is_idle(launch) ? PROGRAM_FD : REPORT_FD) + 1, ~0U, 0) < 0)
		return error_set(err, errno, "close the agent's descriptors");
	return launch->spec ? build_container(launch->spec, err) : 0;
}

static int prepare_as_root(const struct launch *launch, struct error *err)
{
	auto_close int root = open("/", O_PATH | O_CLOEXEC);
	int r = program_set_environment(launch->process, err);

	if (r == 0)
		r = trust_set_environment(ROOT_AT(root), err);
	if (r == 0 && launch->process->terminal && launch->spec)
		r = open_console(launch, err);
	if (!launch->process->terminal && launch->process->nullstdin)
		read_from_null(ROOT_AT(root));
	if (r == 0)
		r = quota_confine(launch->process, err);
	return r < 0 ? r : privileges_set_rlimits(launch->process, err);
}

/* Either root or the user may be the only one able to enter the directory, so both try. */
static int become_user(const struct launch *launch, struct error *err)
{
	const Grpc__Process *process = launch->process;
	const char *cwd = *process->cwd ? process->cwd : "/";
	bool entered = !launch->chosen_cwd && chdir(cwd) == 0;
	int r = privileges_drop(process, launch->all_devices, err);
	char reached[PATH_MAX];

	if (r < 0)
		return r;
	/* getcwd() fails if a link in /proc led out of the root (CVE-2024-21626). */
	if ((entered || chdir(cwd) == 0) && getcwd(reached, sizeof(reached)))
		return 0;
	if (launch->adapt)
		return error_msg(err, ENOTDIR, "enter the directory %s: %s", cwd,
				 errno_text(errno));
	return error_set(err, errno, "chdir to cwd (\"%s\") set in config.json failed", cwd);
}

static int adapt(const struct launch *launch, Grpc__Process *process, struct error *err)
{
	uid_t before = process->user->uid;
	int r = launch->adapt(launch->ctx, process, err);

	if (r < 0 || process->user->uid == before)
		return r;
	return adopt_stdio((int[]){ 0, 1, 2 }, process->user->uid, err);
}

static int report_pid(struct error *err)
{
	struct launch_report report = { .kind = LAUNCH_EXECUTING, .pid = getpid() };

	if (write(REPORT_FD, &report, sizeof(report)) < 0)
		return error_set(err, errno, "report the start");
	return 0;
}

static int await_start(struct error *err)
{
	struct launch_report report = { .kind = LAUNCH_PREPARED };
	char byte;

	if (write(REPORT_FD, &report, sizeof(report)) < 0 || read(REPORT_FD, &byte, 1) != 1)
		return error_set(err, errno, "wait for the start");
	return 0;
}

/* Returns only on failure. */
static int execute(const struct launch *launch, struct error *err)
{
	const Grpc__Process *process = launch->process;
	auto_free char **argv = calloc(process->n_args + 1, sizeof(*argv));
	auto_free char *path = NULL;
	sigset_t none;
	int r;

	if (!argv)
		return error_oom(err);
	memcpy(argv, process->args, process->n_args * sizeof(*argv));
	r = prepare_as_root(launch, err);
	if (r < 0)
		return r;
	umask(022);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	/* Without no-new-privileges, loading a filter takes a capability that is about to go. */
	if (!process->nonewprivileges)
		r = filter_load(launch->filter, err);
	else if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		r = error_set(err, errno, "set no-new-privileges");
	if (r == 0)
		r = become_user(launch, err);
	if (r == 0 && !is_idle(launch))
		r = program_find(argv[0], getenv("PATH"), &path, err);
	if (r == 0 && launch->spec)
		r = await_start(err);
	if (r == 0 && launch->adapt)
		r = report_pid(err);
	if (r == 0 && process->nonewprivileges)
		r = filter_load(launch->filter, err);
	if (r != 0)
		return r;
	if (path)
		execv(path, argv);
	else
		execveat(PROGRAM_FD, "", argv, environ, AT_EMPTY_PATH);
	return error_set(err, errno, "exec %s", path ?: argv[0]);
}

static int run(struct launch launch, int peer_fd, struct error *err)
{
	Grpc__Process process = *launch.process;
	int r = enter_container(&launch, peer_fd, err);

	launch.process = &process;
	if (r == 0 && launch.adapt)
		r = adapt(&launch, &process, err);
	return r < 0 ? r : execute(&launch, err);
}

static _Noreturn void child(const struct launch *launch, const int stdio[3], int report_fd,
			    int peer_fd)
{
	struct launch_report report = { .kind = LAUNCH_FAILED };
	const Grpc__Process *process = launch->process;

	/* The agent opened its lowest descriptors at boot, and the child needs none of those. */
	if (dup3(report_fd, REPORT_FD, O_CLOEXEC) < 0)
		_exit(EXIT_LAUNCH_FAILED);
	if ((process->terminal && launch->spec) ||
	    adopt_stdio(stdio, process->user->uid, &report.error) == 0)
		run(*launch, peer_fd, &report.error);
	UNUSED ssize_t sent = write(REPORT_FD, &report, sizeof(report));
	_exit(EXIT_LAUNCH_FAILED);
}

static pid_t fork_with(uint64_t flags, int cgroup_fd)
{
	struct clone_args args = { .flags = flags, .cgroup = cgroup_fd };

	/* A sibling has its maker's signal, and may not name one. */
	args.exit_signal = flags & CLONE_PARENT ? 0 : SIGCHLD;
	return syscall(SYS_clone3, &args, sizeof(args));
}

/* ---- In the child that serves an export, which export.h explains ---- */

static _Noreturn void exporter(const struct launch *launch, const int stdio[3], int report_fd)
{
	struct launch_report report = { .kind = LAUNCH_FAILED };

	if (adopt_stdio(stdio, 0, &report.error) < 0 ||
	    begin_session(launch->process, &report.error) < 0) {
		UNUSED ssize_t sent = write(report_fd, &report, sizeof(report));
		_exit(EXIT_LAUNCH_FAILED);
	}
	/* Closing the report's socket stands for the exec. */
	close_range(STDERR_FILENO + 1, ~0U, 0);
	_exit(export_main(launch->source, launch->process));
}

/* ---- In a session's worker, which launch.h explains ---- */

static int enter_as_worker(const struct launch *launch, struct error *err)
{
	int peer = pidfd_open(launch->peer, 0), r = begin_session(launch->process, err);

	if (r == 0 && (peer < 0 || setns(peer, CLONE_NEWNS | CLONE_NEWCGROUP) < 0))
		r = error_set(err, errno, "join the container");
	if (close_range(STDERR_FILENO + 1, ~0U, 0) < 0)
		r = error_set(err, errno, "close the agent's descriptors");
	return r;
}

static _Noreturn void worker(const struct launch *launch, const int stdio[2],
			     void (*work)(void *ctx, const struct error *failure))
{
	struct error err;

	/* Standard error cannot be written to, and only keeps its number from a file. */
	if (dup2(stdio[0], STDIN_FILENO) < 0 || dup2(stdio[1], STDOUT_FILENO) < 0 ||
	    dup2(stdio[0], STDERR_FILENO) < 0)
		_exit(EXIT_LAUNCH_FAILED);
	work(launch->ctx, enter_as_worker(launch, &err) < 0 ? &err : NULL);
	_exit(EXIT_SUCCESS);
}

/* ---- In the leader of an exec's session, which terminal.h explains ---- */

struct answer {
	pid_t pid; /* negative on failure */
	struct error error;
};

static int fork_sibling(const struct launch *launch, int report_fd, int *slave, struct error *err)
{
	auto_close int peer = pidfd_open(launch->peer, 0);
	int r = begin_session(launch->process, err);
	pid_t pid;

	if (r < 0)
		return r;
	if (peer < 0 || setns(peer, CLONE_NEWNS | CLONE_NEWPID) < 0)
		return error_set(err, errno, "join the container");
	r = open_terminal(launch, report_fd, slave, err);
	if (r < 0)
		return r;
	pid = fork_with(CLONE_PARENT | CLONE_INTO_CGROUP, launch->cgroup_fd);
	if (pid == 0)
		child(launch, (int[]){ *slave, *slave, *slave }, report_fd, peer);
	return pid < 0 ? error_set(err, errno, "fork") : pid;
}

static _Noreturn void leader(const struct launch *launch, int report_fd, int answer_fd)
{
	struct answer answer = { 0 };
	int slave = -1;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	answer.pid = fork_sibling(launch, report_fd, &slave, &answer.error);
	if (write(answer_fd, &answer, sizeof(answer)) < 0 || answer.pid < 0)
		_exit(EXIT_LAUNCH_FAILED);
	terminal_lead(slave);
}

/* ---- In the agent ---- */

/*
 * Blocks the agent, for about as long as a fork takes. The deadline is for a container that may
 * mount, and so can make opening its terminal hang. Closes both ends of the pipe.
 */
static int await_answer(pid_t helper, int ends[2], pid_t *ret_pid, struct error *err)
{
	auto_close int fd = ends[0];
	struct answer answer;

	close_fd(&ends[1]);
	if (helper < 0)
		return error_set(err, errno, "fork");
	if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ANSWER_TIMEOUT_MS) != 1 ||
	    read(fd, &answer, sizeof(answer)) != sizeof(answer)) {
		kill(helper, SIGKILL);
		return error_msg(err, ENOEXEC, "a helper of the agent hung, or was killed");
	}
	if (answer.pid < 0)
		return error_msg(err, ENOEXEC, "%s", answer.error.message);
	*ret_pid = answer.pid;
	return 0;
}

/* Waits, or the agent could reap a child whose pid it did not know. */
static int fork_with_leader(const struct launch *launch, int report_fd, struct launched *ret,
			    struct error *err)
{
	pid_t helper, pid;
	int ends[2], r;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	helper = fork_with(0, 0);
	if (helper == 0)
		leader(launch, report_fd, ends[1]);
	r = await_answer(helper, ends, &pid, err);
	if (r == 0)
		*ret = (struct launched){ pid, helper };
	return r;
}

static int fork_exporter(const struct launch *launch, const int stdio[3], int report_fd,
			 struct launched *ret, struct error *err)
{
	pid_t pid;

	if (launch->process->terminal)
		return error_msg(err, ENOEXEC, "a terminal would garble an export: leave out -t");
	pid = fork_with(CLONE_INTO_CGROUP, launch->cgroup_fd);
	if (pid == 0)
		exporter(launch, stdio, report_fd);
	if (pid < 0)
		return error_set(err, errno, "fork");
	*ret = (struct launched){ .pid = pid };
	return 0;
}

int launch_fork(const struct launch *launch, const int stdio[3], int report_fd,
		struct launched *ret, struct error *err)
{
	auto_close int self = -1, peer = -1;
	pid_t pid;
	int r = 0;

	if (launch->source && text_equal(launch->process->args[0], EXPORT_COMMAND))
		return fork_exporter(launch, stdio, report_fd, ret, err);
	if (has_leader(launch))
		return fork_with_leader(launch, report_fd, ret, err);
	/* A pid namespace is joined by the parent, for the children that it makes next. */
	if (launch->peer) {
		self = pidfd_open(getpid(), 0);
		peer = self < 0 ? -1 : pidfd_open(launch->peer, 0);
		if (peer < 0 || setns(peer, CLONE_NEWPID) < 0)
			return error_set(err, errno, "join the pid namespace");
	}
	pid = fork_with(CLONE_INTO_CGROUP | (launch->peer ? 0 : CLONE_NEWPID), launch->cgroup_fd);
	if (pid == 0)
		child(launch, stdio, report_fd, peer);
	if (pid < 0)
		r = error_set(err, errno, "fork");
	else
		*ret = (struct launched){ .pid = pid };
	if (launch->peer && setns(self, CLONE_NEWPID) < 0)
		abort(); /* every later child would land in that container */
	return r;
}

int launch_worker(const struct launch *launch, const int stdio[2],
		  void (*work)(void *ctx, const struct error *failure), int *ret_pidfd,
		  struct error *err)
{
	pid_t pid = fork_with(CLONE_INTO_CGROUP, launch->cgroup_fd);
	int pidfd, r;

	if (pid == 0)
		worker(launch, stdio, work);
	if (pid < 0)
		return error_set(err, errno, "fork");
	pidfd = pidfd_open(pid, 0);
	if (pidfd < 0) {
		r = error_set(err, errno, "open process %d", pid);
		kill(pid, SIGKILL);
		return r;
	}
	*ret_pidfd = pidfd;
	return 0;
}

/*
 * Containers can see it, so it has no descriptor, no file and no privilege to offer them. A chroot
 * would not do: for any other process, ".." leads on from /proc/1/root.
 */
static int become_pause(struct error *err)
{
	int r;

	signal(SIGCHLD, SIG_IGN); /* which reaps orphans */
	prctl(PR_SET_NAME, "pause");
	if (close_range(0, REPORT_FD - 1, 0) < 0 || close_range(REPORT_FD + 1, ~0U, 0) < 0 ||
	    unshare(CLONE_NEWNS) < 0)
		return error_set(err, errno, "leave the agent");
	r = rootfs_enter_empty(err);
	if (r == 0 && (setgid(PAUSE_USER) < 0 || setuid(PAUSE_USER) < 0))
		return error_set(err, errno, "give up root");
	return r;
}

static _Noreturn void pause_forever(int answer_fd)
{
	struct answer answer = { 0 };

	if (dup2(answer_fd, REPORT_FD) < 0)
		_exit(EXIT_LAUNCH_FAILED);
	answer.pid = become_pause(&answer.error);
	if (write(REPORT_FD, &answer, sizeof(answer)) < 0 || answer.pid < 0)
		_exit(EXIT_LAUNCH_FAILED);
	close(REPORT_FD);
	for (;;)
		pause();
}

/* Waits, so that no container sees it as it was. */
int launch_pause(int cgroup_fd, pid_t *ret_pid, struct error *err)
{
	pid_t pid, ignored;
	int ends[2], r;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	pid = fork_with(CLONE_NEWPID | CLONE_INTO_CGROUP, cgroup_fd);
	if (pid == 0)
		pause_forever(ends[1]);
	r = await_answer(pid, ends, &ignored, err);
	if (r < 0)
		return error_wrap(err, r, "create the shared pid namespace");
	*ret_pid = pid;
	return 0;
}
