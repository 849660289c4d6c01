/* New sandboxes. All that these make is removed again if they fail, and the error says so. */
#pragma once

#include "cli/box/box.h"
#include "cli/box/manifest.h"
#include "cli/box/recipe.h"

/* What box_create() would send, but for the policy of --allow. The caller releases it in any case.
 */
int box_draft(const struct cluster *cluster, const struct recipe *recipe, struct manifest *out,
	      struct error *err);

/* The API server would let a Sandbox and a claim share a name. */
int box_check_name_is_free(const struct cluster *cluster, const char *name, struct error *err);

/* Returns once it is Ready, and what it is allowed is enforced. */
int box_create(const struct cluster *cluster, const struct recipe *recipe,
	       const struct patience *patience, struct box *ret, struct error *err);

#define BOX_MAX_FORKS 100

struct fork_order {
	size_t count;
	const char *name;   /* optional; with several forks, -1, -2 and so on are added */
	int64_t ttl_s;	    /* 0 for none */
	struct strv labels; /* KEY=VALUE, on top of those that they inherit; borrowed */
};

/* Takes one snapshot, and gives an array of the forks' summaries once all are Ready. */
int box_fork(const struct cluster *cluster, const struct box *box, const struct fork_order *order,
	     const struct patience *patience, json_t **ret, struct error *err);
