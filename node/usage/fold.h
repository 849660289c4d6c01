/*
 * Keeps the usage store within a size. A flood of rows must not erase a bill, so what goes first is
 * detail: a day's rows of one namespace are folded into one for each kind, with the same sums. The
 * namespaces that take the most are folded, from their oldest day on. It blocks.
 */
#pragma once

#include "node/usage/archive.h"

/* The name of a folded row, which no object can have. */
#define FOLDED_NAME "(folded)"

/* Removes the oldest days only if folding is not enough, and gives how many rows those had. */
int fold_to_size(const struct archive *archive, int64_t max_bytes, size_t *ret_lost,
		 struct error *err);
