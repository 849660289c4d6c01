/* A process that the host asked for, from its fork until the host deletes it. */
#pragma once

#include "agent/cgroup.h"
#include "agent/launch.h"
#include "agent/streams.h"

struct process;

/* The owner of a container's first process. Neither callback may free the process. */
struct process_owner {
	/* It now waits for process_start(), or has failed. Called once. */
	void (*prepared)(void *ctx, const struct error *failure);
	void (*exited)(void *ctx);
};

/* Once, at boot: from then on the agent reaps its children, and calls `reaped` for each. */
int process_setup(void (*reaped)(pid_t pid, int wait_status), struct error *err);

/* A process is known by its container's cgroup, which outlives it, and by its id. */
int process_create_first(const struct cgroup *cgroup, const char *id, const struct launch *launch,
			 const struct process_owner *owner, void *ctx, struct process **ret,
			 struct error *err);
/* These answer the call when the exec has happened. A process_exec() that fails leaves nothing. */
int process_start(struct process *process, struct ttrpc_call *call, struct error *err);
int process_exec(const struct cgroup *cgroup, const char *id, const struct launch *launch,
		 struct ttrpc_call *call, struct error *err);

/*
 * An exec that is no process, since the agent serves its streams. That goes on until process_end(),
 * or until `stopped` is called, for a signal or because the exec is gone.
 */
int process_serve(const struct cgroup *cgroup, const char *id, void (*stopped)(void *ctx),
		  void *ctx, struct process **ret, struct error *err);
void process_end(struct process *process, int status);

struct process *process_find(const struct cgroup *cgroup, const char *id);
/* 0 once it has exited. */
pid_t process_pid(const struct process *process);
struct streams *process_streams(const struct process *process);
int process_signal(struct process *process, int signal, struct error *err);
/* As family_kill(). */
int process_kill_family(struct process *process, struct error *err);

/* AwaitExit, or with `deletes`, Kata's WaitProcess. */
int process_await(struct process *process, bool deletes, struct ttrpc_call *call,
		  struct error *err);
/* Only after its exit. A first process stays until its container goes. */
int process_delete(struct process *process, struct error *err);

/* Whether any of a container's processes has yet to be reaped. */
bool process_any_alive(const struct cgroup *cgroup);
void process_free_all(const struct cgroup *cgroup);

/* After a restore, no client is left. They run on, and their output is discarded. */
void process_disown_execs(void);
/* A first process gets a new id, and a new reader. */
int process_adopt(struct process *process, const char *id, struct error *err);
