/* The shim proper: the process that serves containerd for as long as its pod has a task. */
#pragma once

#include "lib/error.h"

struct daemon_config {
	const char *name, *sandbox_id, *containerd_namespace;
	const char *socket_path;
	int listener;
};

/* A shim that stands by gives it a spare VM, before it runs. */
struct pod *daemon_pod(void);
int daemon_run(const struct daemon_config *config, struct error *err);
