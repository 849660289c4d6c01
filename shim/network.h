/* A pod's private network namespace: the tap, and the sockets that the proxy will serve. */
#pragma once

#include "lib/attachment.h"
#include "lib/error.h"

#include <netinet/in.h>

struct network {
	int tap;
	unsigned index;
	int fds[ATTACHMENT_FDS];
	/* The pod's IPv4 address, in host order and as text. 0 and empty if it has none. */
	uint32_t pod_ip;
	char pod_address[INET_ADDRSTRLEN];
};

/*
 * The tap gets the given interface index, which must be unique on the node. Nothing is named or
 * mounted, so closing the descriptors removes it all.
 */
int network_new(unsigned index, struct network **ret, struct error *err);
/* Until this, the tap is down and the network is no pod's. */
int network_join(struct network *network, const char *pod_netns_path, struct error *err);
void network_free(struct network *network);
