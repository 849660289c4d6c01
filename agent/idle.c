#include "agent/idle.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

int idle_open_program(int *ret_fd, struct error *err)
{
	auto_close int fd = open_tree(AT_FDCWD, "/init", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr inert = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };

	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &inert, sizeof(inert)) < 0)
		return error_set(err, errno, "open the program of " IDLE_COMMAND);
	*ret_fd = take_fd(&fd);
	return 0;
}

int idle_main(void)
{
	sigset_t awaited;
	int signal;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	prctl(PR_SET_NAME, "idle");
	do {
		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
		signal = sigwaitinfo(&awaited, NULL);
	} while (signal != SIGINT && signal != SIGTERM);
	return EXIT_SUCCESS;
}
