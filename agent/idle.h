/*
 * IDLE_COMMAND, for a container that has nothing of its own to run. It is the agent's program,
 * executed afresh and with the container's privileges, so it has nothing of the agent's memory.
 */
#pragma once

#include "lib/error.h"
#include "lib/guest.h"

/* In the agent's mount namespace. The mount is read-only, since /proc will lead to it. */
int idle_open_program(int *ret_fd, struct error *err);
/* Reaps orphans until SIGTERM or SIGINT. */
int idle_main(void);
