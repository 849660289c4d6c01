/* Calls that wait for the same thing, oldest first. One that is cancelled leaves by itself. */
#pragma once

#include "lib/ttrpc.h"

/* NULL is the empty list. A list must not move while it holds a call. */
struct waiter;

int waiters_add(struct waiter **list, struct ttrpc_call *call, struct error *err);
/* Removes a call, for the caller to answer. NULL if there is none. */
struct ttrpc_call *waiters_take(struct waiter **list);
void waiters_reply(struct waiter **list, const void *response);
void waiters_fail(struct waiter **list, const struct error *err);
