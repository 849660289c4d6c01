/* Brief visits to another network namespace. A socket stays in the one where it was made. */
#pragma once

#include "lib/error.h"

/* Returns a negative errno or 0. It must not run the loop. */
typedef int netns_fn(void *ctx, struct error *err);

/* Calls fn with this thread in the namespace, and returns its result. */
int netns_run(int netns, netns_fn *fn, void *ctx, struct error *err);
/* An empty namespace, which lasts as long as the descriptor or any socket made in it. */
int netns_create(int *ret_fd, struct error *err);
/* As socket(2), always non-blocking and close-on-exec. */
int netns_socket(int netns, int domain, int type, int protocol, int *ret_fd, struct error *err);
