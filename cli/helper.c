#include "cli/helper.h"

#include "lib/fs.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define MAX_OUTPUT (1 << 20)
#define READ_SIZE 4096
#define EXIT_NOT_RUN 127

static _Noreturn void become(const struct helper *helper, int input, int output)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	for (size_t i = 0; i < helper->variables.len; i++)
		putenv(helper->variables.items[i]);
	if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0)
		execvp(helper->argv[0], helper->argv);
	_exit(EXIT_NOT_RUN);
}

static int read_all(int fd, struct buf *out)
{
	while (out->len <= MAX_OUTPUT) {
		uint8_t *room = buf_reserve(out, READ_SIZE);
		ssize_t n = room ? read(fd, room, READ_SIZE) : -1;

		if (n <= 0)
			return n < 0 ? negative_errno(errno) : 0;
		buf_commit(out, n);
	}
	return -EFBIG;
}

static int open_pipe(int *ret_reader, int *ret_writer)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	*ret_reader = ends[0];
	*ret_writer = ends[1];
	return 0;
}

int helper_run(const struct helper *helper, struct buf *out, struct error *err)
{
	auto_close int its_input = -1, to_it = -1, from_it = -1, its_output = -1;
	const char *name = helper->argv[0];
	int r, status;
	pid_t pid;

	if (open_pipe(&its_input, &to_it) < 0 || open_pipe(&from_it, &its_output) < 0)
		return error_set(err, errno, "create a pipe");
	pid = fork();
	if (pid < 0)
		return error_set(err, errno, "run %s", name);
	if (pid == 0)
		become(helper, helper->interactive ? STDIN_FILENO : its_input, its_output);

	fs_write_all(to_it, span_from(helper->input ?: ""));
	close_fd(&to_it);
	close_fd(&its_output);
	r = read_all(from_it, out);
	close_fd(&from_it);
	if (waitpid(pid, &status, 0) < 0)
		return error_set(err, errno, "wait for %s", name);
	if (r < 0)
		return error_set(err, r, "read from %s", name);
	if (!WIFEXITED(status))
		return error_msg(err, ECHILD, "%s was killed", name);
	if (WEXITSTATUS(status) == EXIT_NOT_RUN)
		return error_msg(err, ENOEXEC, "%s cannot be run: install it on your PATH", name);
	return WEXITSTATUS(status);
}
