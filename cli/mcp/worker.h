/* A call of a tool, in a process of its own, where it can block and be ended. */
#pragma once

#include "cli/mcp/tool.h"

struct worker;

/* The descriptors are those of ours that it must not hold, up to a negative one. */
int worker_start(const struct profile *profile, const struct tool *tool, const json_t *arguments,
		 const int *private_fds, struct worker **ret, struct error *err);
int worker_fd(const struct worker *worker);
/* When that is readable. Returns true once the process has ended. */
bool worker_read(struct worker *worker);
/* Then: the result of tools/call. */
json_t *worker_result(const struct worker *worker);
/* It kills its command, or removes what it has half made, and ends. */
void worker_cancel(struct worker *worker);
/* Kills one that has not ended. */
void worker_free(struct worker *worker);
DEFINE_CLEANUP(struct worker *, worker_free)
