/* Audit records as rows for a person to read. No I/O. */
#pragma once

#include "lib/json.h"

/*
 * Each row has a `time`, `verdict`, `count` and `traffic`, and any `kind`, `rule`, `credential`,
 * `status` and `reason`. Folded, what was tried again and again is one row, at its last time, and a
 * name stands for a resolver's guesses at it too. NULL if out of memory.
 */
json_t *traffic_rows(const json_t *records, bool folded);

/* How many of the first records a reader has had, if it has had `seen` of those of that time. */
size_t traffic_skip(const json_t *records, const char *time, size_t seen);
