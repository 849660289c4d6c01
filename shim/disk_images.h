/* The claims of a pod that are disk images. Each is the VM's from its first mount to the pod's end.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/proto/kata_agent.pb-c.h"

struct pod;
struct disk_images;

/* Borrows the pod. Returns NULL if out of memory. */
struct disk_images *disk_images_new(struct pod *pod);
void disk_images_free(struct disk_images *images);

/* Gives the new plan the kinds of volume that the pod started with. */
int disk_images_keep_kinds(const json_t *old_plan, json_t *new_plan);
/* Links a snapshot's copies of its images into the pod's directory, or says why it cannot. */
int disk_images_inherit(const struct pod *pod, int snapshot, const json_t *record,
			struct error *err);

/*
 * Opens, and if need be makes, each image that the container mounts. While it returns -EINPROGRESS,
 * call it again. The work goes on if the container does not, since a large copy can outlast
 * kubelet's patience.
 */
int disk_images_prepare(struct disk_images *images, const json_t *config, struct error *err);
/*
 * Returns 1 if the mount is of a prepared image, and now points into the guest. Otherwise 0. place
 * is where a snapshot's container has that mount, or NULL.
 */
int disk_images_translate_mount(struct disk_images *images, const json_t *config, json_t *mount,
				const char *place, Grpc__CreateContainerRequest *request,
				struct error *err);
