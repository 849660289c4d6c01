/* The Storage entries of a request: images, writable layers and shared volumes. */
#pragma once

#include "lib/error.h"
#include "lib/guest.h"
#include "lib/proto/kata_agent.pb-c.h"

#include <stdbool.h>

#define STORAGE_LAYERS GUEST_DISK "/containers"
#define STORAGE_VOLUMES GUEST_DISK "/volumes"
#define STORAGE_TRASH GUEST_DISK "/trash"

/* Makes a volume that lasts as long as the sandbox, unless it exists. */
int storage_add_shared(const Grpc__Storage *entry, struct error *err);

/* What one container has mounted. */
struct storage;
typedef void storage_fn(void *ctx, const struct error *failure);

struct storage *storage_new(const char *container_id);
/*
 * Sets the entries up in order, waiting for disks to arrive, and calls fn once, possibly before it
 * returns. The entries must live until then.
 */
void storage_add(struct storage *storage, Grpc__Storage *const *entries, size_t n_entries,
		 storage_fn *fn, void *ctx);
/* Stops waiting, with no callback. Unmounts, and discards its layer. */
void storage_free(struct storage *storage);

/* Reads what a first container will need of the disk into memory, and leaves nothing unwritten. */
int storage_prepare_template(struct error *err);

/* Whether no layer exists, not even in the trash, and nothing has the first disk mounted. */
bool storage_is_unused(void);

/* Has the kernel look for a SCSI disk. */
void storage_scan(unsigned lun);
