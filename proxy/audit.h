/* One pod's audit records, at a bounded rate. docs/egress.md lists their fields. */
#pragma once

#include "lib/channel.h"

/* Empty fields are left out. */
struct record {
	const char *kind;
	bool allowed;
	bool skipped; /* refused, but only a resolver's guess: see search.h */
	const char *host;
	uint32_t address;
	uint16_t port;
	struct span method, path;
	unsigned status;
	const char *rule, *credential, *reason;
};

struct audit;
struct audit *audit_new(struct channel *channel, json_int_t attachment);
void audit_free(struct audit *audit);
void audit_write(struct audit *audit, const struct record *record);
