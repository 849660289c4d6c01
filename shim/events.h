/* Task events, published to containerd in order. It may be away for a while. */
#pragma once

#include "lib/error.h"
#include "lib/proto/containerd_events.pb-c.h"

/* Borrows both strings. Without this call, events go nowhere. */
int events_init(const char *address, const char *containerd_namespace, struct error *err);

typedef void events_done_fn(void *ctx);

void events_publish(const char *topic, const void *event);
/*
 * Calls fn once all that was published before has been acknowledged or given up, perhaps before it
 * returns.
 */
void events_after(events_done_fn *fn, void *ctx);
void events_cancel(const void *ctx);

Task__Timestamp timestamp_now(void);
