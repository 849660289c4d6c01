/* Changes under a directory, as a worker follows them. */
#pragma once

#include "agent/session/task.h"

/* `watch`: sends each event as it comes. */
task_fn watch_stream;
/* `watcher-start`: answers with the request's `watcher`, then keeps events until it is asked. */
task_fn watch_collect;
