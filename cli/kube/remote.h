/* A stream into a pod by way of the API server: a command in a container, or one of its ports. */
#pragma once

#include "cli/kube/target.h"

#include <poll.h>

struct remote;

/* These block. A command's standard error is told to the user, up to a limit. */
int remote_start(const struct cluster *cluster, const struct target *target,
		 const char *const *argv, struct remote **ret, struct error *err);
/* The command's input ends only with remote_free(). */
int remote_start_with_input(const struct cluster *cluster, const struct target *target,
			    const char *const *argv, struct remote **ret, struct error *err);
/* One TCP connection to the pod's loopback. It cannot be half closed. */
int remote_forward(const struct cluster *cluster, const struct target *target, uint16_t port,
		   struct remote **ret, struct error *err);
/* Its standard error is not told from now on. */
void remote_mute(struct remote *remote);
void remote_free(struct remote *remote);
DEFINE_CLEANUP(struct remote *, remote_free)

/*
 * Waits for the next piece of output, which lasts until the next call. The output ends with an
 * empty piece only if the command has succeeded, and otherwise with an error.
 */
int remote_read(struct remote *remote, struct span *ret, struct error *err);

/* ---- In place of remote_read(), for a caller that has more to do ---- */

/* Only queues. The caller stops while remote_is_full(). */
int remote_send(struct remote *remote, struct span bytes, struct error *err);
bool remote_is_full(const struct remote *remote);
bool remote_has_unsent(const struct remote *remote);
/* What has come, for the caller to consume. Nothing more is read while much is left there. */
struct buf *remote_output(struct remote *remote);
/* No more will be added to the output. */
bool remote_has_ended(const struct remote *remote);
/* After the end: 0, or why the command or the connection failed. */
int remote_result(struct remote *remote, struct error *err);

/* As poll() on the caller's few descriptors, but it also returns once the stream has moved. */
int remote_wait(struct remote *remote, struct pollfd *others, size_t n_others, int timeout_ms,
		struct error *err);
