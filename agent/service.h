/* The methods that the agent serves, by subject. */
#pragma once

#include "lib/ttrpc.h"

/* All of them. */
extern const struct ttrpc_service agent_services[];

/* service_sandbox.c */
extern const struct ttrpc_method health_methods[], kata_sandbox_methods[], own_sandbox_methods[];
/* service_network.c */
extern const struct ttrpc_method kata_network_methods[];
/* Once, at boot. Raises the loopback. */
int network_setup(struct error *err);
/* Sets up all that is the same for every pod. A clone that is asked for it again does nothing. */
int network_prepare_template(struct error *err);
/* From now on it does, since a workload may have changed things. */
void network_distrust_template(void);
/* In host order. 0 is none. */
int network_remove_address(uint32_t address, struct error *err);
/* service_snapshots.c */
extern const struct ttrpc_method snapshots_methods[];
/* service_files.c */
extern const struct ttrpc_method files_methods[];
/* service_ports.c */
extern const struct ttrpc_method ports_methods[];
/* Runs once at boot, so that no clone pays for it. */
int ports_setup(struct error *err);
/* service_container.c */
extern const struct ttrpc_method kata_container_methods[], own_container_methods[];

/* Ends a handler that has done its work at once, with that work's result. */
static inline int reply_empty(struct ttrpc_call *call, int result)
{
	if (result == 0)
		ttrpc_reply(call, NULL);
	return result;
}
