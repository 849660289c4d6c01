/* A container's use of resources, as its guest reports it. */
#pragma once

#include "shim/process.h"

/* Answers the call, unless it fails. */
int stats_request(const struct process *first, struct ttrpc_call *call, struct error *err);
