/* What cluster.c, which makes requests, needs of cluster_access.c, which knows the way. */
#pragma once

#include "cli/kube/cluster.h"

/* Lets the request use a connection that an earlier one has left open. */
void cluster_reuse_connections(const struct cluster *cluster, struct kube_http *http);
/* After a 401. Returns whether a plugin may give a better credential than the one that was sent. */
bool cluster_drop_credential(const struct cluster *cluster);
