/*
 * A shim that waits, with a spare VM (spare.h), for the next pod like one that has just started.
 *
 * Only a shim can start one, since it must have the namespaces, cgroup and limits that containerd
 * gives its own. The node daemon decides which may stay, and which a new pod gets. That pod's shim
 * then hands over its socket and its bundle, and exits.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define STANDBY_ACTION "standby"

struct pod;

enum handover_fd {
	HANDOVER_LISTENER,
	HANDOVER_BUNDLE,
	HANDOVER_LOG,
	HANDOVER_FDS
};

struct handover {
	json_t *terms;
	int fds[HANDOVER_FDS];
};

/* Starts one, modelled on this pod, whose VM came from that directory. Best effort. */
void standby_leave(const struct pod *pod, const char *origin, bool of_snapshot);
/*
 * Its life until then, with the arguments that standby_leave() gave it. Returns whether it has a
 * pod; if not, nothing of it is left.
 */
bool standby_run(int argc, char **argv, struct pod *pod, struct handover *ret);
/* Shows in `ps` what a shim that containerd started would. Overwrites the arguments. */
void standby_set_title(int argc, char **argv, const char *containerd_namespace, const char *id);

/* For a new shim, before it serves. Returns whether one that stood by now has its pod. */
bool standby_hand_over(const char *uid, const struct handover *handover);
