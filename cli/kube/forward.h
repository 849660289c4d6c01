/* A port of 127.0.0.1 that leads to a pod's, by way of the API server. */
#pragma once

#include "cli/kube/target.h"

/* With *port 0, it chooses one. */
int forward_listen(uint16_t *port, int *ret_fd, struct error *err);
/* Each connection gets a process, which ends with this one. Returns only on failure. */
int forward_serve(const struct cluster *cluster, const struct target *target, uint16_t port,
		  int listener, struct error *err);
