/*
 * A TCP connection by name. It resolves with c-ares, since the daemon starts children and must
 * stay on one thread.
 */
#pragma once

#include "lib/error.h"

struct dial;
/* fd is the callee's, still connecting, or negative on failure. The callback may free the dial. */
typedef void dial_fn(void *ctx, int fd, const struct error *failure);

/* Calls back once, from the loop. */
int dial_start(const char *host, unsigned port, dial_fn *fn, void *ctx, struct dial **ret,
	       struct error *err);
void dial_free(struct dial *dial);
