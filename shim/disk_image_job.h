/* Gets a claim's disk image ready for a VM, making it if need be, without blocking the loop. */
#pragma once

#include "lib/cgroup.h"

#include <stdint.h>

/* It borrows all that is in it, until it is freed. */
struct disk_image_order {
	int claim;
	uint64_t claim_bytes; /* 0 if not known */
	/* A snapshot's copy, which the image must equal, or become if there is none. Or -1. */
	int saved;

	/* For mke2fs */
	const char *runtime_root, *scratch_directory;
	const struct cgroup *cgroup; /* NULL keeps the caller's */

	/* The locked image, to be taken with take_fd(), or a failure. It may free the job. */
	void (*done)(void *ctx, int *fd, const struct error *failure);
	void *ctx;
};

struct disk_image_job;

int disk_image_job_start(const struct disk_image_order *order, struct disk_image_job **ret,
			 struct error *err);
/* Stops it, with no callback. */
void disk_image_job_free(struct disk_image_job *job);
