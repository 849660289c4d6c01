/*
 * Serves an exec of SESSION_COMMAND, as docs/sessions.md describes. This header is all that the
 * rest of the agent uses.
 *
 * A session is a `client` in the agent's loop, and no process. Its request starts an operation,
 * which follows a `command`, or relays for a `worker`: a child that does a `task` on files.
 */
#pragma once

#include "lib/proto/kata_oci.pb-c.h"
#include "lib/ttrpc.h"

#include <sys/types.h>

struct container;

/* Once, at boot. */
void sessions_setup(void);
bool sessions_serve(const Grpc__Process *exec);
/* Answers the call, unless it fails. */
int sessions_open(struct container *container, const char *exec_id, const Grpc__Process *exec,
		  struct ttrpc_call *call, struct error *err);

/* For each child that the agent reaps. */
void sessions_note_exit(pid_t pid, int wait_status);
/* The container's first process has exited. */
void sessions_note_stop(const struct container *container);
/* Its cgroup is empty, and its execs are gone. */
void sessions_forget(const struct container *container);
