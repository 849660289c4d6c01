/* Forks a process into a container, and takes it as far as its exec. */
#pragma once

#include "agent/export.h"
#include "agent/filter.h"

#include <sys/types.h>

struct launch {
	const Grpc__Process *process;
	const Grpc__Spec *spec; /* set for a container's first process, which builds it */
	pid_t peer; /* whose namespaces to join: all, or with a spec, pid alone; 0 for none */
	int cgroup_fd;
	bool all_devices; /* the container may use every one */
	const struct filter *filter;
	const struct export_source *source; /* set for an exec */

	/* For a session's command. Called in the container, as root, to change the user or more. */
	int (*adapt)(void *ctx, Grpc__Process *process, struct error *err);
	void *ctx;
	bool chosen_cwd; /* it is not the container's, so the user must be able to enter it */
};

/*
 * The child reports on a SOCK_SEQPACKET socket, which closes at its exec. A first process reports
 * LAUNCH_PREPARED and then waits for one byte.
 */
struct launch_report {
	enum {
		LAUNCH_TERMINAL, /* comes with the master's descriptor */
		LAUNCH_PREPARED,
		LAUNCH_FAILED,
		LAUNCH_EXECUTING, /* only with `adapt` */
	} kind;
	pid_t pid; /* with that, as the container sees it */
	struct error error;
};

struct launched {
	pid_t pid;
	pid_t leader; /* of the session of an exec with a terminal, for terminal_dismiss() */
};

/* stdio is unused by a process with a terminal. */
int launch_fork(const struct launch *launch, const int stdio[3], int report_fd,
		struct launched *ret, struct error *err);
/* Returns 1, 0 at the end, or a negative errno. *ret_fd is -1 if no descriptor came. */
int launch_receive(int fd, struct launch_report *ret, int *ret_fd);

/*
 * Forks a child that never executes anything, and so stays a copy of the agent. It has the
 * container's mounts and cgroup but not its pid namespace: nothing in there can see it or trace it,
 * and no path leads through /proc/self to its memory or its program. `work` is called as root, with
 * no descriptors but these two as standard input and output, or with the reason why not.
 */
int launch_worker(const struct launch *launch, const int stdio[2],
		  void (*work)(void *ctx, const struct error *failure), int *ret_pidfd,
		  struct error *err);

/* Starts the idle first process of a pid namespace that containers share. */
int launch_pause(int cgroup_fd, pid_t *ret_pid, struct error *err);
