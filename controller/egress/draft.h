/* A plan in the making, as plan.c shares it with the parts that resolve one kind of rule each. */
#pragma once

#include "controller/egress/findings.h"
#include "controller/plan.h"

/* How many pods and endpoints one plan may look at, since a tenant can make any number. */
#define DRAFT_MAX_STEPS 65536

struct draft {
	const struct world *world;
	const json_t *pod;
	json_t *policies, *cluster_policies; /* those that select it, in order */
	json_t *allowing, *baseline;	     /* of each, those whose `allow` and `mode` count */
	json_t *rules, *denies;
	bool inspect_all;
	json_t *findings;
	size_t steps;
};

/* Whether there is time left for so many steps. */
static inline bool draft_spend(struct draft *draft, size_t steps)
{
	draft->steps += steps;
	return draft->steps <= DRAFT_MAX_STEPS;
}
