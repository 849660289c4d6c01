#include "lib/shortage.h"

static void (*watcher)(void *ctx);
static void *watcher_ctx;

void shortage_watch(void (*fn)(void *ctx), void *ctx)
{
	watcher = fn;
	watcher_ctx = ctx;
}

void shortage_unless(bool had_enough)
{
	if (!had_enough && watcher)
		watcher(watcher_ctx);
}
