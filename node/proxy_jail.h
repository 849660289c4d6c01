/* The confinement that the proxy starts in. It adds its own seccomp filter. */
#pragma once

#include "lib/child.h"

#define PROXY_UID 65533

/*
 * Runs argv[0] with the channel as descriptor 3 and the log as 2, as PROXY_UID with no privilege
 * and no environment, in empty namespaces, under a read-only root that has only itself and the
 * shared libraries.
 */
int proxy_jail_spawn(const char *const *argv, int channel, int log,
		     void (*exited)(void *ctx, int status), void *ctx, struct child **ret,
		     struct error *err);
