/* Removing what no pod uses any more, and syncing the images that stay. */
#pragma once

#include "node/snapshot/task.h"

/* Runs the job now, and then every minute. */
int collector_start(struct error *err);
void collector_stop(void);
task_fn collect_job;
