/* A pod that continues a snapshot: its files, and the containers that have yet to take theirs. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

struct pod;
struct batch;

struct restore {
	json_t *terms; /* the plan's, when it began */
	json_t *record;
	json_t *unclaimed; /* its containers that this pod has too, until each has started */
	bool disks_only;
	bool needs_volumes; /* so the VM is loaded only once each container has been created */
	bool committed;
};

/* Links the snapshot's files into the pod's directory, unless a spare has, and sets pod->restore
 * and pod->vm. */
int restore_prepare(struct pod *pod, const char *directory, struct error *err);
/* For a spare VM: only the files, and pod->vm. The snapshot has memory, and no volumes. */
int restore_link_vm(struct pod *pod, const char *directory, struct error *err);
/* For disks only, once the pod has this node's machine: the files of a VM that has yet to boot. */
int restore_prepare_boot(struct pod *pod, struct error *err);

/* The calls that make the guest this pod's, ahead of setup_guest()'s. */
void restore_greet(const struct pod *pod, struct batch *batch);

/* These accept NULL. */

/* The record's entry for a container that has yet to start in this pod, or NULL. */
json_t *restore_find(const struct restore *restore, const char *name);
/* Whether a container of the snapshot has a mount from that path in the guest. */
bool restore_has_place(const struct restore *restore, const char *path);
/* It has started. A later container of that name starts afresh. */
void restore_claim(struct restore *restore, const char *name);
bool restore_is_complete(const struct restore *restore);
/* Whether every running container of the snapshot is in the roster. */
bool restore_has_everyone(const struct restore *restore, const json_t *roster);
