/* One generation of a pod's rules, as entries in the filter's map. No gate need be using it. */
#pragma once

#include "node/pins.h"

/* The most entries that a plan's addresses and ports may flatten to. */
#define RULESET_MAX_ENTRIES 32768

struct ruleset;

/* From a plan's "egress", which may be NULL. The pins must outlive the ruleset. */
int ruleset_new(unsigned index, json_t *egress, const struct pins *pins, struct ruleset **ret,
		struct error *err);
/* Deletes its entries. */
void ruleset_free(struct ruleset *ruleset);
DEFINE_CLEANUP(struct ruleset *, ruleset_free)

/* Never 0, and never the same twice until the node reboots. */
uint64_t ruleset_generation(const struct ruleset *ruleset);
const struct egress *ruleset_egress(const struct ruleset *ruleset);

/* Brings an address's entry in line with the pins that it has now, if any. */
int ruleset_sync_pin(struct ruleset *ruleset, uint32_t address, struct error *err);
