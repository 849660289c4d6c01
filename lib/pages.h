/* Copies a VM's memory out of its VMM's address space, in a child. */
#pragma once

#include "lib/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct pages;

struct pages_config {
	pid_t pid;
	int source;  /* the file that the process has mapped, whole */
	bool shared; /* if not, the pages that it has written are its own */
	int target;  /* an empty file, open for reading and writing */

	/* Once after each pass, or once for a failure. It may free the copier. */
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
};

/* Begins a first pass, during which the process may run. */
int pages_start(const struct pages_config *config, struct pages **ret, struct error *err);
/* Begins the last, during which it must not write. Its cost follows the pages that are its own. */
void pages_finish(struct pages *pages);
void pages_free(struct pages *pages);
