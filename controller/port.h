#pragma once

#include "lib/error.h"

/* Listens for TCP on every address, of both families where the kernel has IPv6. */
int port_listen(unsigned port, int *ret_fd, struct error *err);
