/* A file for each pod that has used its restore, so that it never goes back to that point. */
#pragma once

#include "node/snapshot/task.h"

/* Whatever cannot be ruled out counts as a mark. */
bool marks_has(const char *uid);
/* A new reference to the mark's "restore" and "shim", or NULL. */
json_t *marks_read(const char *uid);

/* The input has the pod's UID as "id", and those two. Fails if another shim has made a mark. */
task_fn mark_job;
