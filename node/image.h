/* The job that turns an image's layers into one EROFS file. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* Its descriptor is the mount namespace in which the layers' paths mean something. */
int image_job(const json_t *input, struct error *err);
