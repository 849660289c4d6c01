/* The agent's side of a task: a child that does it, and the relay between that and a client. */
#pragma once

#include "agent/session/client.h"
#include "agent/session/task.h"

int worker_run(struct client *client, const struct request *request, task_fn *task,
	       struct error *err);

/* A watcher is a worker that has a name, and stays between the sessions that ask it for events. */
request_fn watcher_start, watcher_events, watcher_stop;

void workers_stop(const struct container *container);
void workers_forget(const struct container *container);
