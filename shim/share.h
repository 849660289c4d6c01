/* Volumes whose files stay on the node, and reach the guest by virtio-fs. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/proto/kata_agent.pb-c.h"

struct pod;
struct share;

/* Borrows the pod. Returns NULL if out of memory. */
struct share *share_new(const struct pod *pod);

/* The rest accept a NULL share, which is what a pod with no such volume has. */

/* For when the VM is gone, and its mounts with it. */
void share_free(struct share *share);
/*
 * Returns 1 if the mount is of such a volume, and now points into the guest. Otherwise 0. config is
 * the container's, which has the mount. `place` is NULL, or where a restored guest expects it.
 */
int share_translate_mount(struct share *share, const json_t *config, json_t *mount,
			  const char *place, Grpc__CreateContainerRequest *request,
			  struct error *err);
/* The VM has a new file server, after a sleep. */
int share_export_again(struct share *share, struct error *err);
/* A container is gone, or was never created. */
void share_release(struct share *share, const char *container_id);
