/* A task: one container of the pod, or the sandbox itself. */
#pragma once

#include "shim/adjust.h"
#include "shim/process.h"
#include "shim/spec.h"

struct container {
	struct container **list;
	struct container *prev, *next;
	char *bundle;
	char *name; /* in the pod's spec, or else its id */
	struct process *first, *execs;
	json_t *process; /* as configured, and so without placeholders */

	/* Until it has been created */
	struct ttrpc_call *creating;
	json_t *config, *layers;
	struct container_spec spec;
	struct batch files;
	struct timer *retry, *plan_wait;
	unsigned plan_polls;

	struct adoption *adoption; /* until it has taken over a snapshot's container */
	struct primer *primer;
	bool inherits_layer;   /* from a snapshot whose disks alone are restored */
	bool skips_post_start; /* its processes are past that */

	bool in_guest;
	int64_t first_memory_limit;
	struct adjustment adjustment;
};

/*
 * Adds the container to the list and answers the call once it is created. If that fails later, the
 * container leaves the list again. The Create of one that starts the pod goes on at
 * container_pod_started().
 */
int container_create(struct container **list, struct pod *pod, const Task__CreateRequest *request,
		     struct ttrpc_call *call, struct error *err);
void container_pod_started(struct container *container);
/* Answers the call, unless it fails. */
int container_start(struct container *container, struct process *process, struct ttrpc_call *call,
		    struct error *err);
/* Ends a creation that is under way. On failure the container is freed. */
void container_created(struct container *container, const struct error *failure);
/* Removes it from its list and from the guest. */
void container_free(struct container *container);

struct container *container_find(struct container *list, const char *id);
/* An empty id is the first process. */
struct process *container_find_process(struct container *container, const char *exec_id);

int container_add_exec(struct container *container, const Task__ExecRequest *request,
		       struct error *err);
void container_remove_exec(struct container *container, struct process *exec);
/* Ends each of its processes, here. */
void container_end(struct container *container, uint32_t exit_status);
