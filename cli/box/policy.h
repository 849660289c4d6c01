/* The EgressPolicy that a box owns: it selects that box alone, and goes with it. */
#pragma once

#include "cli/box/box.h"
#include "cli/box/ledger.h"

/* These two append the new policy to the array. The spec gets its selector here. */
int policy_create(struct ledger *ledger, const struct box *box, json_t *spec, json_t *policies,
		  struct error *err);
/* Also copies the Secrets that it names and that the original owns. */
int policy_copy(struct ledger *ledger, const json_t *policy, const struct box *original,
		const struct box *fork, json_t *policies, struct error *err);

/* An array of those that the box owns, whoever made them. */
int policy_list_owned(const struct cluster *cluster, const struct box *box, json_t **ret,
		      struct error *err);

enum policy_goal {
	POLICY_KNOWN,		/* to the controller, so any later pod has it from the start */
	POLICY_WHOLLY_ENFORCED, /* on the box's pod */
};

int policy_await(const struct cluster *cluster, const json_t *policy, enum policy_goal goal,
		 const struct patience *patience, struct error *err);
