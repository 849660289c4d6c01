/*
 * A worker's side of a request. Its standard input is the client's data, bare, and ends only where
 * that does: if the client goes, SIGTERM comes first. Its standard output is frames for the client.
 */
#pragma once

#include "agent/session/account.h"

/* Behind an answer comes a frame of the kind SESSION_ERRORS, for the agent, with one of these. */
enum {
	TASK_LAST_ANSWER,
	TASK_MORE_ANSWERS, /* one for each byte of input */
};

struct task {
	const json_t *fields;
	const char *cwd;
	struct account account;
	char *path;	/* the request's, resolved */
	json_t *result; /* the fields of `done` */
};

/* Runs as the user. `done` or `failed` follows. */
typedef int task_fn(struct task *task, struct error *err);

/* All of a worker's life, in the container and as root at first. */
void task_run(const struct request *request, bool all_devices, task_fn *fn,
	      const struct error *failure);

/* A field that must be there. The caller frees *ret. */
int task_path(const struct task *task, const char *key, char **ret, struct error *err);
/* Makes the directories above an absolute path. */
int task_make_parents(const char *path, struct error *err);

/* Frames leave in batches. This takes the reference to the fields. */
int task_say(const char *type, json_t *fields, struct error *err);
int task_send(struct span bytes);
int task_relay(struct span frames);
/* Ends an answer that is not the last, with `done`. */
int task_answer(json_t *fields, struct error *err);
