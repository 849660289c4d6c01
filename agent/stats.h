#pragma once

#include "agent/cgroup.h"
#include "lib/ttrpc.h"

/* Answers a StatsContainer call, unless it fails. */
int stats_reply(const struct cgroup *cgroup, struct ttrpc_call *call, struct error *err);
