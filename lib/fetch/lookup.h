/* Resolves a name, on the loop. It can be given up at any moment. */
#pragma once

#include "lib/ip.h"

#define FETCH_MAX_ADDRESSES 16

struct fetch_lookup;

struct fetch_addresses {
	struct ip_addr items[FETCH_MAX_ADDRESSES];
	size_t len;
};

/* Called once, from the loop. It may free the lookup. Without a failure there is an address. */
typedef void fetch_lookup_fn(void *ctx, const struct fetch_addresses *found,
			     const struct error *failure);

/* Without `search`, the name counts as it is written, whatever resolv.conf lists. */
int fetch_lookup_new(const char *name, bool search, fetch_lookup_fn *fn, void *ctx,
		     struct fetch_lookup **ret, struct error *err);
void fetch_lookup_free(struct fetch_lookup *lookup);
