/* Answers kubelet's probes: /healthz while the loop turns, and /readyz while *ready is true. */
#pragma once

#include "lib/status_server.h"

int health_new(unsigned port, bool *ready, struct status_server **ret, struct error *err);
