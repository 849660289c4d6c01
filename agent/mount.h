/* Mounting by descriptor, so that a target is resolved once. Options are those of mount(8). */
#pragma once

#include "lib/error.h"

#include <stdbool.h>

struct mount_spec {
	const char *type; /* NULL binds the source */
	const char *source;
	char *const *options;
	size_t n_options;
};

/* For a mount_spec's initializer. */
#define MOUNT_OPTIONS(...)                         \
	.options = (char *const[]){ __VA_ARGS__ }, \
	.n_options = ARRAY_SIZE(((char *const[]){ __VA_ARGS__ }))

/* Makes a mount that is attached nowhere yet. */
int mount_prepare(const struct mount_spec *spec, int *ret_fd, struct error *err);
int mount_attach(int mount_fd, int target_fd);
/* Both steps, onto a trusted path, which is created as a directory if it is missing. */
int mount_at(const struct mount_spec *spec, const char *path, struct error *err);

/* Binds one open file or directory over another. */
int mount_bind(int source_fd, int target_fd, bool read_only);
/* Leaves the mounts below it as they are. */
int mount_set_read_only(int mount_fd);
