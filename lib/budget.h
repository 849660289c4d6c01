/* A token bucket. Zeroed, it is full. */
#pragma once

#include "lib/clock.h"

#include <stdbool.h>

struct budget {
	int64_t full_at_ns; /* when what was spent will have been earned back */
};

static inline bool budget_spend(struct budget *budget, unsigned per_second, unsigned burst)
{
	int64_t now = clock_monotonic_ms() * 1000000;
	int64_t cost = (INT64_C(1000000000) + per_second - 1) / per_second;
	int64_t full_at = (budget->full_at_ns > now ? budget->full_at_ns : now) + cost;

	if (full_at - now > cost * burst)
		return false;
	budget->full_at_ns = full_at;
	return true;
}

static inline bool budget_is_full(const struct budget *budget)
{
	return budget->full_at_ns <= clock_monotonic_ms() * 1000000;
}
