/*
 * Reads what the host's kernel has counted for a pod. It needs nothing of the shim but the tap's
 * namespace, so it serves the shims of every release, and the guest has no say in it.
 */
#pragma once

#include "node/usage/book.h"

struct sensor;

/* The strings are kept, not copied. */
struct sensor_paths {
	const char *cgroup_mount;
	const char *pods; /* PODS_DIRECTORY */
};

/* NULL without memory. */
struct sensor *sensor_new(const struct sensor_paths *paths, const char *uid, int tap_netns);
void sensor_free(struct sensor *sensor);

/* Leaves as they were the values that it cannot read. Returns whether it could read them all. */
bool sensor_read(struct sensor *sensor, struct reading *reading);
/* The same for the CPU time alone, which costs far less. */
bool sensor_read_cpu(const struct sensor *sensor, struct reading *reading);
