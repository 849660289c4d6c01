/*
 * A job with a result, and with the code of its failure. Both ways go through a memfd: an input
 * can outgrow a command line, and a failure must be told when the disk is full.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* The codes of a task that was killed, and of one that outlasted a job's deadline. */
#define TASK_DIED ECHILD
#define TASK_UNFINISHED EINPROGRESS

struct task;

/* result is an empty object to fill. */
typedef int task_fn(const json_t *input, json_t *result, struct error *err);
/* Exactly one of result and failure is set. The task has been freed. */
typedef void task_done_fn(void *ctx, json_t *result, const struct error *failure);

/* Takes the reference to input. Its "id", if any, shows in the list of processes. */
int task_start(const char *kind, json_t *input, task_done_fn *fn, void *ctx, struct task **ret,
	       struct error *err);
/* The same, by job_fork(). */
int task_fork(task_fn *run, json_t *input, task_done_fn *fn, void *ctx, struct task **ret,
	      struct error *err);
/* The callback follows, once the process can do no more. */
void task_kill(struct task *task);

/* ---- In the job ---- */

int task_main(task_fn *fn, struct error *err);
/* For work whose cost a tenant decides. See job_enter_cgroup(). */
int task_enter_cgroup(struct error *err);
