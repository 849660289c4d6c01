#include "cli/mcp/worker.h"

#include "cli/interrupt.h"
#include "lib/fs.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define READ_SIZE (64 << 10)

struct worker {
	pid_t pid; /* 0 once it has ended */
	int fd, status;
	struct buf result;
};

static _Noreturn void work(const struct profile *profile, const struct tool *tool,
			   const json_t *arguments, pid_t server, int fd)
{
	auto_buf struct buf text = { 0 };
	sigset_t none;

	/* A signal for the whole job would come twice, and the second would cut the undoing short.
	 */
	setpgid(0, 0);
	signal(SIGTERM, SIG_DFL);
	interrupt_defer();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != server)
		_exit(EXIT_FAILURE);
	alarm(tool->limit_s);
	if (json_append_to(&text, tool_call(profile, tool, arguments)) < 0 ||
	    fs_write_all(fd, buf_span(&text)) < 0)
		_exit(EXIT_FAILURE);
	_exit(EXIT_SUCCESS);
}

int worker_start(const struct profile *profile, const struct tool *tool, const json_t *arguments,
		 const int *private_fds, struct worker **ret, struct error *err)
{
	auto_free struct worker *worker = calloc(1, sizeof(*worker));
	auto_close int ours = -1, its = -1;
	pid_t server = getpid();
	int ends[2];

	if (!worker || pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	ours = ends[0];
	its = ends[1];
	worker->pid = fork();
	if (worker->pid < 0)
		return error_set(err, errno, "start a process");
	if (worker->pid == 0) {
		for (close_fd(&ours); *private_fds >= 0; private_fds++)
			close(*private_fds);
		work(profile, tool, arguments, server, its);
	}
	worker->fd = take_fd(&ours);
	*ret = take_ptr(&worker);
	return 0;
}

int worker_fd(const struct worker *worker)
{
	return worker->fd;
}

static void reap(struct worker *worker)
{
	while (waitpid(worker->pid, &worker->status, 0) < 0 && errno == EINTR)
		continue;
	worker->pid = 0;
}

bool worker_read(struct worker *worker)
{
	uint8_t *room = buf_reserve(&worker->result, READ_SIZE);
	ssize_t n = room ? read(worker->fd, room, READ_SIZE) : -1;

	if (n > 0) {
		buf_commit(&worker->result, n);
		return false;
	}
	if (n < 0)
		kill(worker->pid, SIGKILL);
	reap(worker);
	return true;
}

json_t *worker_result(const struct worker *worker)
{
	struct span text = buf_span(&worker->result);
	json_t *result = json_loadb((const char *)text.ptr, text.len, 0, NULL);

	if (result)
		return result;
	if (WIFSIGNALED(worker->status) && WTERMSIG(worker->status) == SIGALRM)
		return tool_failure(
			"the sandbox did not answer in time: try again, or ask for less");
	return tool_failure("the call ended without a result: try again");
}

void worker_cancel(struct worker *worker)
{
	if (worker->pid)
		kill(worker->pid, SIGTERM);
}

void worker_free(struct worker *worker)
{
	if (!worker)
		return;
	if (worker->pid) {
		kill(worker->pid, SIGKILL);
		reap(worker);
	}
	close_fd(&worker->fd);
	buf_done(&worker->result);
	free(worker);
}
