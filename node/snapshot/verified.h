/* The snapshots whose files this process has seen hashed, so that a fork need not wait for that. */
#pragma once

#include "lib/json.h"

/* proof is a job's result, with the "summary" and the "stamp" of what it hashed. */
void verified_remember(const char *id, json_t *proof);
/* If no file has changed since, holds the snapshot and returns its summary, which is borrowed. */
json_t *verified_hold(const char *id, int *ret_hold);
/* Forgets those that are no longer on the node. */
void verified_prune(void);
