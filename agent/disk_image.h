/* A claim that is a disk image, once it is mounted: what kubelet would have done for a real disk.
 */
#pragma once

#include "lib/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Enlarges the filesystem to its device, and removes an empty lost+found. It may do neither. */
void disk_image_furnish(const char *path, const char *device);

/* Whether the top directory shows that the pod's fsGroup has been applied. */
bool disk_image_has_group(const char *path, gid_t group);
/* Applies it to every file, and to the top directory last. It takes as long as the tree is large.
 */
int disk_image_set_group(const char *path, gid_t group, struct error *err);
