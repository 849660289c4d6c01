/* The sandbox's containers. A function that takes a call answers it later, unless it fails. */
#pragma once

#include "agent/process.h"
#include "lib/proto/kata_agent.pb-c.h"

struct container;

/* Once, at boot. */
int containers_setup(struct error *err);
/* Puts every later container in one pid namespace. */
void containers_share_pids(void);
/* GetOOMEvent. */
int containers_await_oom(struct ttrpc_call *call, struct error *err);
int containers_remove_all(struct ttrpc_call *call, struct error *err);
/* After a restore: freezes each of these by itself, and removes the others. */
int containers_restore(char *const *ids, size_t n_ids, struct error *err);

/* The request must live as long as the call. A failure leaves nothing behind. */
int container_create(const Grpc__CreateContainerRequest *request, struct ttrpc_call *call,
		     struct error *err);
/* Finds a container whose creation has finished. */
int container_find(const char *id, struct container **ret, struct error *err);
int container_start(struct container *container, struct ttrpc_call *call, struct error *err);
int container_exec(struct container *container, const char *exec_id, const Grpc__Process *process,
		   struct ttrpc_call *call, struct error *err);
/* All of a launch but its process. The caller closes *ret_fd, which may be -1, after the fork. */
int container_prepare_launch(const struct container *container, struct launch *ret, int *ret_fd,
			     struct error *err);
int container_pause(struct container *container, struct ttrpc_call *call, struct error *err);
int container_resume(struct container *container, struct error *err);
/* Renames one of those, and resumes it. Its directories and its cgroup keep their names. */
int container_adopt(struct container *container, const char *id, struct error *err);
/* Refuses limits that the VM is too small for. */
int container_update(struct container *container, const Grpc__LinuxResources *resources,
		     struct error *err);
/* Kills whatever still runs in it. Also interrupts a creation. */
int container_remove(const char *id, struct ttrpc_call *call, struct error *err);

struct cgroup *container_cgroup(const struct container *container);
