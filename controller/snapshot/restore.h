/* Whether a pod may continue the snapshot that it names, and what its plan then says. */
#pragma once

#include "controller/controller.h"

#define MODE_MEMORY "Memory"
#define MODE_DISKS "Disks"

/* Borrows from the object. Without a name, the pod starts cold. */
struct restore_wish {
	const char *name;
	const char *mode; /* as it was written, or NULL */
	bool resumes;	  /* it is the save of the pod's own Sandbox */
};

struct restore_wish restore_wish_of(const json_t *pod);
/* The fork that a Sandbox asks for, on its pod template or else on itself. */
struct restore_wish restore_wish_of_sandbox(const json_t *sandbox);
bool restore_wishes_agree(struct restore_wish a, struct restore_wish b);
bool restore_is_disks_only(struct restore_wish wish);

/*
 * These fail with -EAGAIN where waiting may help, and the message is a sentence for the user. The
 * first checks what holds for any pod. The second adds the pod's containers, VM and node.
 */
int restore_find(const struct controller *controller, const char *namespace,
		 struct restore_wish wish, const json_t **ret_snapshot, struct error *err);
int restore_check(const struct controller *controller, const json_t *pod,
		  const json_t **ret_snapshot, struct error *err);
/* Fails with what only the node could find. That stays out of the plan, so that it tries again. */
int restore_check_node(const struct controller *controller, const json_t *pod, struct error *err);

/* The first goes before profile_plan(), which asks if there is a `restore`; the second after it. */
int restore_plan_wish(const json_t *pod, json_t *plan);
int restore_plan(const struct controller *controller, const json_t *pod, json_t *plan);
