/* Removing what no pod uses any more. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Runs the job now, and then every minute. */
int collector_start(struct error *err);
int collect_job(const json_t *input, struct error *err);
