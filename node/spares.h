/* Which shims may stand by with a spare VM (shim/standby.h), and which of them a new pod gets. */
#pragma once

#include "lib/error.h"

struct spares_config {
	const char *socket_path;
	unsigned most; /* 0 turns them off */
	unsigned lifetime_ms;
};

int spares_start(const struct spares_config *wanted, struct error *err);
/* Ends every spare, and allows no more. */
void spares_stop(void);
