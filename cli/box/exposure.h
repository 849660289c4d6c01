/* Who may see a sandbox's ports through the gateway. docs/previews.md has the rules. */
#pragma once

#include "cli/box/box.h"

/* The port's address, with no signature. Fails with ENOTSUP if the cluster has no previews. */
int exposure_url(const struct cluster *cluster, const struct box *box, unsigned port, char **ret,
		 struct error *err);
/* An object with a signed `url` and its `expiresAt`. */
int exposure_link(const struct cluster *cluster, const struct box *box, unsigned port,
		  int64_t seconds, json_t **ret, struct error *err);
/* Others may change other ports meanwhile. */
int exposure_set_public(const struct cluster *cluster, const struct box *box, unsigned port,
			bool is_public, struct error *err);
/* Voids every link so far, and gives the time. A link that is made afterwards holds. */
int exposure_revoke(const struct cluster *cluster, const struct box *box, int64_t *ret_ms,
		    struct error *err);
