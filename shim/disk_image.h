/*
 * A disk image as it lies on a claim: docs/disk-images.md has the format. Other pods can write
 * there too, so nothing on it is trusted. All of this blocks, and `claim` is its top directory.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#define DISK_IMAGE_DIRECTORY "sunaba-disk-image"
#define DISK_IMAGE_DESCRIPTOR "descriptor.json"
#define DISK_IMAGE_FILE "disk.ext4"

bool disk_image_exists(int claim);
/* No I/O. */
int disk_image_check_descriptor(struct span text, struct error *err);

/*
 * The image is locked for as long as the descriptor, or a copy of it, is open. Fails with -ENODATA
 * if the claim is empty, and with -ENOTEMPTY if it has any ordinary file.
 */
int disk_image_open(int claim, int *ret_fd, struct error *err);
/* Gives an empty claim a copy of `content`, all at once or not at all, and opens it likewise. */
int disk_image_create(int claim, int content, int *ret_fd, struct error *err);

/* The size, up to `wanted`, at which an image that takes up `allocated` bytes could be filled. */
int disk_image_fit(int claim, uint64_t wanted, uint64_t allocated, uint64_t *ret,
		   struct error *err);
/* Enlarges the file if that gains enough. The guest then enlarges the filesystem. */
int disk_image_grow(int claim, int image, uint64_t wanted, struct error *err);
/* Returns 1 if the two have the same bytes, and otherwise 0. */
int disk_image_equal(int a, int b, struct error *err);
