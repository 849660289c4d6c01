/* A command that runs in a container, by the API server's exec. Calls block. */
#pragma once

#include "cli/kube/target.h"

struct remote;

/* The command has no input. Its standard error is told to the user, up to a limit. */
int remote_start(const struct cluster *cluster, const struct target *target,
		 const char *const *argv, struct remote **ret, struct error *err);
/*
 * The next piece of its output, which lasts until the next call. The output ends with an empty
 * piece only if the command has succeeded, and otherwise with an error.
 */
int remote_read(struct remote *remote, struct span *ret, struct error *err);
void remote_free(struct remote *remote);
DEFINE_CLEANUP(struct remote *, remote_free)
