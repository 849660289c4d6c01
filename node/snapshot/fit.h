/* Whether a snapshot is the one that a pod was promised, and can run here. No I/O. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* wish has the plan's "namespace", and the "digest", "disksOnly" and "once" of its restore. */
int fit_check(const json_t *summary, const json_t *wish, struct error *err);

/* Fails on a list of retired runtimes with an entry that could be none. */
int fit_check_retired_list(const char *list, struct error *err);
bool fit_is_retired(const char *runtime);
