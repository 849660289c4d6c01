/*
 * A layer between the image and the writable one, with the files that nearly every container is
 * given: the two of trust.h, and the mount points in /etc. Writing them through its root would copy
 * up every directory on their way, which an emulator is slow to do.
 */
#pragma once

#include <stdbool.h>

/*
 * Makes the directory `layer` for the image's tree. For an image that is at all unusual it returns
 * false and leaves nothing, and the files are written through the root after all.
 */
bool underlay_make(const char *image, const char *layer);
