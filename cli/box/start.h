/* Waits for a sandbox that is to run. */
#pragma once

#include "cli/box/box.h"

/* Until it is Ready. It then replaces the box's objects with what they have become. */
int start_await(const struct cluster *cluster, struct box *box, const struct patience *patience,
		struct error *err);
