/* The Storage entries of a request: what the agent mounts before it creates a container. */
#pragma once

#include "lib/error.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/text.h"

#include <sys/types.h>

/* Takes the options. Returns NULL if out of memory. */
Grpc__Storage *storage_append(Grpc__CreateContainerRequest *request, const char *driver,
			      const char *source, const char *fstype, const char *mount_point,
			      struct strv *options);
/* The pod's fsGroup. */
int storage_set_group(Grpc__Storage *storage, gid_t group, struct error *err);
