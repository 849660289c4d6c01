/* The EgressPolicy that a box owns: it selects that box alone, and goes with it. */
#pragma once

#include "cli/box/box.h"
#include "cli/box/ledger.h"

/* Appends the new policy to the array. The spec's own selectors are replaced. */
int policy_create(struct ledger *ledger, const struct box *box, const json_t *spec,
		  json_t *policies, struct error *err);
/* An array of those that the box owns, whoever made them. */
int policy_list_owned(const struct cluster *cluster, const struct box *box, json_t **ret,
		      struct error *err);
/* Until the box's node enforces it. With `wholly`, it fails if any part of it is left out. */
int policy_await(const struct cluster *cluster, const json_t *policy, bool wholly,
		 const struct patience *patience, struct error *err);
