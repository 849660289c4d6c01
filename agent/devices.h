/*
 * Which devices a container has. A specification's device numbers are the host's and mean nothing
 * here, so there are two cases: the usual harmless few, or, if privileged, all of the guest's.
 */
#pragma once

#include "agent/rooted.h"
#include "lib/proto/kata_oci.pb-c.h"

/* Whether the device rules end by allowing everything, as they do for a privileged container. */
bool devices_unrestricted(const Grpc__LinuxResources *resources);
/* Lets the cgroup and its descendants open only the usual devices. */
int devices_restrict(int cgroup_fd, struct error *err);
/* Fills the container's /dev. */
int devices_populate(struct root root, bool unrestricted, struct error *err);
