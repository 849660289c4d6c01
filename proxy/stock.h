/* Unconnected sockets in a pod's network. Only the node can make them, so a few are kept ready. */
#pragma once

#include "lib/channel.h"

/* Embedded in whoever waits. The callback gets a non-blocking socket to own, or a failure. */
struct stock_waiter {
	void (*fn)(void *ctx, int fd, const struct error *failure);
	void *ctx;
	struct stock *stock; /* while it waits */
	struct stock_waiter *prev, *next;
};

/* type is SOCK_STREAM or SOCK_DGRAM. */
struct stock *stock_new(struct channel *channel, json_int_t attachment, int type);
/* Nobody may be waiting. */
void stock_free(struct stock *stock);
/* Calls back once, from the loop. */
void stock_request(struct stock *stock, struct stock_waiter *waiter);
/* Harmless if it is not waiting. */
void stock_cancel(struct stock_waiter *waiter);
