/* A pod's volumes, and the other files that kubelet mounts in its containers. */
#pragma once

#include "lib/json.h"
#include "shim/guest.h"

struct pod;
struct volumes;

/* Borrows the pod. Returns NULL if out of memory. */
struct volumes *volumes_new(const struct pod *pod);
/* What is under way is dropped, with no callback. */
void volumes_free(struct volumes *volumes);

/*
 * Points each mount of the configuration at its place in the guest. What must be mounted there goes
 * in the request, and the batch stays open until what must be copied there has been. Whatever the
 * outcome, volumes_release() must follow, and the batch must live until it does.
 *
 * For a container that adopts a snapshot's, `inherited` has the places that its mounts already have
 * (roster.h), and the guest is left alone until volumes_replace().
 */
int volumes_translate(struct volumes *volumes, json_t *config, const json_t *inherited,
		      Grpc__CreateContainerRequest *request, struct batch *batch,
		      struct error *err);
/* Puts this pod's files in those places, and closes the batch later. */
void volumes_replace(struct volumes *volumes, const char *container_id, struct batch *batch);

/* The rest accept NULL volumes, which is what a pod has once its VM is gone. */

/*
 * A container has exited: writes out its disk images, and brings its termination message to where
 * kubelet reads it. Calls done within a bounded time whatever the guest does, perhaps before it
 * returns.
 */
void volumes_collect(struct volumes *volumes, const char *container_id, void (*done)(void *ctx),
		     void *ctx);
void volumes_cancel(struct volumes *volumes, const void *ctx);
/* A container is gone, or was never created. */
void volumes_release(struct volumes *volumes, const char *container_id);
