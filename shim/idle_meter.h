/* What the node's kernel knows of a guest's doings. Nothing here asks the guest, or believes it. */
#pragma once

#include "lib/cgroup.h"
#include "shim/network.h"

#include <stdbool.h>

struct traffic {
	uint64_t connections; /* open across the tap, in either direction */
	uint64_t begun;	      /* grows with each connection and datagram that the guest begins */
};

int meter_traffic(const struct network *network, struct traffic *ret, struct error *err);
/* Of the VMM and its file server. */
int meter_cpu(const struct cgroup *cgroup, uint64_t *ret_us, struct error *err);
/* Whether one of their threads wants a CPU at this moment, whether or not it has one. */
bool meter_is_runnable(const struct cgroup *cgroup);
