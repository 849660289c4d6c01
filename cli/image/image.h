/* An OCI image of one layer. */
#pragma once

#include "cli/image/blob.h"
#include "cli/image/reference.h"
#include "cli/image/settings.h"

struct image {
	struct blob layer, config, manifest;
	struct buf config_text, manifest_text;
};

/* Fills an image that starts zeroed. Finishes the layer, which must outlive it. */
int image_assemble(struct layer *layer, const struct settings *settings, struct image *image,
		   struct error *err);
void image_done(struct image *image);
#define auto_image __attribute__((cleanup(image_done)))

/* As a tar in the OCI image layout, which `docker load` also reads. */
int image_write_archive(const struct image *image, const struct reference *reference, int fd,
			struct error *err);
