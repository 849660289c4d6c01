#include "agent/waiters.h"

#include <utlist.h>

struct waiter {
	struct ttrpc_call *call;
	struct waiter **list, *next;
};

static void waiter_free(void *ctx, UNUSED struct ttrpc_call *call)
{
	struct waiter *waiter = ctx;

	LL_DELETE(*waiter->list, waiter);
	free(waiter);
}

int waiters_add(struct waiter **list, struct ttrpc_call *call, struct error *err)
{
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (!waiter)
		return error_oom(err);
	*waiter = (struct waiter){ .call = call, .list = list };
	LL_APPEND(*list, waiter);
	ttrpc_on_cancel(call, waiter_free, waiter);
	return 0;
}

struct ttrpc_call *waiters_take(struct waiter **list)
{
	struct ttrpc_call *call = *list ? (*list)->call : NULL;

	if (call)
		waiter_free(*list, call);
	return call;
}

void waiters_reply(struct waiter **list, const void *response)
{
	while (*list)
		ttrpc_reply(waiters_take(list), response);
}

void waiters_fail(struct waiter **list, const struct error *err)
{
	while (*list)
		ttrpc_fail(waiters_take(list), err);
}
