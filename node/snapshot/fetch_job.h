/* The job that makes a snapshot ready to run here: on the shelf, verified, and with its runtime. */
#pragma once

#include "node/snapshot/task.h"

/* The input is a wish, as for fit_check(), with the "id". The result is for verified_remember(). */
task_fn fetch_job;
