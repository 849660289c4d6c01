/* Turns an image's layers into one EROFS file, and knows when that can be trusted. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* The job. Its descriptor is the mount namespace in which the layers' paths mean something. */
int image_job(const json_t *input, struct error *err);

/* Whether the entry, a directory, was built since the node booted or had reached the disk. */
bool image_is_whole(int entry);
/* Waits until each whole entry of that directory would outlast a loss of power. */
int images_sync(const char *directory, struct error *err);
