/* The meter: what each sandbox uses, kept in a store of its own. docs/usage.md says what counts. */
#pragma once

#include "lib/attachment.h"
#include "node/desk.h"

/* ---- In the daemon ---- */

struct usage_config {
	const char *cgroup_mount;
	unsigned days, max_mib; /* what the store keeps */
};

/* Until this is called, the others do nothing. */
int usage_start(const struct usage_config *config, struct error *err);
/* Blocks until all is on disk. Call it while the shims are attached, since their pods run on. */
void usage_stop(void);

/* Fails only without memory. The pod would then run unmetered. */
int usage_attach(const char *uid, unsigned tap, const int fds[ATTACHMENT_FDS]);
void usage_detach(const char *uid, unsigned tap);
/* For each plan of an attached pod. */
void usage_take_plan(const json_t *plan);

/* Takes the controller's `usage` and `holdings`. */
void usage_take_message(const char *type, const json_t *body);
void usage_unlinked(void);

/* Brings up to date what a job will read. */
void usage_publish(void);

/* ---- In jobs ---- */

/* A task_fn. */
int usage_job(const json_t *input, json_t *result, struct error *err);
int usage_answer(const json_t *question, const json_t *context, struct desk_answer *out,
		 struct error *err);
