/* Child processes, with their exits as events on the loop. */
#pragma once

#include "lib/error.h"

#include <stdint.h>
#include <sys/types.h>

struct child;

struct child_spec {
	/*
	 * Runs in the child, and returns only on failure: it ends in an exec. That failure is
	 * child_spawn()'s. The child has default signal handling and dies with its parent.
	 */
	int (*exec)(void *arg, struct error *err);
	void *arg;
	uint64_t clone_flags; /* CLONE_NEW* */

	/* fds[i] becomes descriptor i, or /dev/null if negative. No other survives the exec. */
	const int *fds;
	size_t n_fds;

	/* The status is the exit code, or 128 plus the signal. The callback may free the child. */
	void (*exited)(void *ctx, int status);
	void *ctx;
};

/* Returns once the exec has happened. */
int child_spawn(const struct child_spec *spec, struct child **ret, struct error *err);
pid_t child_pid(const struct child *child);
void child_kill(struct child *child, int signal);
/* Kills a child that still runs. It is reaped later, with no callback. */
void child_free(struct child *child);
DEFINE_CLEANUP(struct child *, child_free)

/* For an exec function that changes its ids, which makes the kernel forget the parent. */
int child_die_with_parent(struct error *err);
