/* The verbs of `sunaba egress`. */
#pragma once

#include "cli/verb.h"
#include "lib/json.h"

extern const struct verb verb_egress_log;
extern const struct verb verb_egress_check;
extern const struct verb verb_egress_suggest;

/* For `.seconds` of an option that may be left out. */
#define EGRESS_ALL_TIME (-1)
/* The `seconds` of a question for the value of --since, or NULL. */
json_t *egress_seconds(int64_t since);
