/* What a Sandbox's pod starts from: the Sandbox's own save, another's snapshot, or nothing. */
#pragma once

#include "controller/api/sandbox_life.h"
#include "controller/snapshot/restore.h"

/* It stays from when a fork has first run. */
#define CONDITION_FORKED "Forked"

/* Borrows from the caches. */
struct sandbox_origin {
	struct restore_wish wish;
	const json_t *snapshot; /* the one that it names, if that can be used */
	bool outdated;		/* the pod has not started, and was made for something else */
	bool waits;		/* the obstacle may pass by itself */
	struct error obstacle;	/* with a code of 0 if there is none */
	struct life_notice forked;
};

/* The pod and the save may be NULL. */
int sandbox_origin(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		   const json_t *save, struct sandbox_origin *origin);
/* Gives a new pod the annotations and the affinity. */
int sandbox_origin_apply(const struct sandbox_origin *origin, json_t *pod, struct error *err);
