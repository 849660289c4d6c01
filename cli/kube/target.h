/* The running container that a command line means. */
#pragma once

#include "cli/kube/cluster.h"

struct box;

struct target {
	json_t *pod;
	const json_t *container; /* in the pod's spec */
};

/*
 * The name is one that box_find() takes, or "pod/NAME". With no container, it is the one that
 * kubectl would choose.
 */
int target_find(const struct cluster *cluster, const char *name, const char *container,
		struct target *ret, struct error *err);
int target_of_box(const struct cluster *cluster, const struct box *box, const char *container,
		  struct target *ret, struct error *err);
void target_done(struct target *target);
#define auto_target __attribute__((cleanup(target_done)))

/* Only the pod, whose containers need not run. */
int target_pod(const struct cluster *cluster, const char *name, json_t **ret, struct error *err);
