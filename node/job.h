/*
 * Slow work, in a process of its own: the daemon runs itself as `sunaba-node job KIND JSON`. A job
 * is straight-line code that may block, enter namespaces and fail without troubling the daemon.
 */
#pragma once

#include "lib/error.h"
#include "lib/jail.h"
#include "lib/json.h"

/* Where a job finds the descriptor that it was given. */
#define JOB_FD 3
#define BUILDERS_CGROUP "/sunaba-builders"

/* ---- In the daemon ---- */

struct job;
/* failure is NULL on success. The job has been freed. */
typedef void job_done_fn(void *ctx, const struct error *failure);

/* fd may be negative. */
int job_start(const char *kind, const json_t *input, int fd, job_done_fn *fn, void *ctx,
	      struct job **ret, struct error *err);
/*
 * The same in a copy of the daemon, for a short job that a pod waits for: loading the program takes
 * over 10 ms. The copy has the daemon's credentials, so it must read nothing of a tenant's, and it
 * cannot use the loop.
 */
typedef int job_fn(void *arg, struct error *err);
int job_fork(job_fn *run, void *arg, int fd, job_done_fn *fn, void *ctx, struct job **ret,
	     struct error *err);
/* The callback follows, as after any other end. */
void job_kill(struct job *job);

/* The exec of a child_spec, for a job that runs without end. It takes the arguments. */
int job_exec(void *argv, struct error *err);

/* ---- In the job ---- */

/* Moves to the builders' cgroup, so that the node pod is not charged for what tenants ask for. */
int job_enter_cgroup(const json_t *input, struct error *err);
/*
 * JSON that could not be parsed would pass for a damaged file, which a job may skip or remove. One
 * that can be killed at any point had better end.
 */
void job_end_without_memory(void);
uid_t job_uid(void);
/* Runs a tool in the jail to its end. A failure quotes what it printed. */
int job_run_tool(struct jail *jail, struct error *err);
/* Creates a file of the given size, all hole, in a directory. */
int job_create_file(const char *directory, const char *name, off_t size, char **ret_path,
		    struct error *err);
/* Takes a file back from the jail's user. Any jail that is shown it can then read it. */
int job_seal_file(const char *path, struct error *err);
