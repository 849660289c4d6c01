/* The node's calls for a snapshot of the pod. docs/snapshot-protocols.md has them. */
#pragma once

#include "lib/channel.h"

struct pod;

/* Zeroed, nothing is going on. */
struct snapshot {
	json_t *request; /* until it is answered, or for a final one, until the verdict */
	json_int_t call; /* 0 once it is answered */
	int64_t frozen_ms;
	bool saved; /* the VM will never run again */
};

/* Answers the call later, unless it fails. */
int snapshot_take(struct pod *pod, const struct message *message, struct error *err);
void snapshot_judge(struct pod *pod, const json_t *verdict);
/* The node is gone: gives up a capture that it has not heard the end of. */
void snapshot_abandon(struct pod *pod);
/* For a pod that is stopping. */
void snapshot_done(struct pod *pod, const struct error *why);
/* The id of the snapshot whose verdict the halted VM waits for, or NULL. */
const char *snapshot_held(const struct pod *pod);
