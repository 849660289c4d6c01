/* Brings a pod's guest to rest, and its VM into files: for a snapshot, or for a sleep. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

struct pod;
struct capture;

struct capture_config {
	const char *directory; /* exists, and is empty */
	bool whole;	       /* with the disks, and the record */
	int64_t max_bytes;     /* 0 for no bound */

	/* On success the files are complete and the VM is stopped. Either way, capture_end() next.
	 */
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
};

/* Sets pod->capture. It first waits for the VM to be awake, and for containers to finish starting.
 */
int capture_start(struct pod *pod, const struct capture_config *config, struct error *err);
/*
 * At any time, and with no callback. Returns when the workload was frozen, by
 * clock_monotonic_ms(), or else 0. If it was, it stays so until presence_resume().
 */
int64_t capture_end(struct pod *pod);
/* Whether it is past its wait, so that the VM's containers and devices must not change. */
bool capture_has_begun(const struct capture *capture);
