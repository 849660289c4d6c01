/* For the pod's readiness probe: a TCP port that accepts, and reads nothing. */
#pragma once

#include "lib/error.h"

/* Opens the port, unless it is open. */
int ready_announce(unsigned port, struct error *err);
