/* The descriptors by which a shim offers its pod's network to the node, in this order. */
#pragma once

enum attachment_fd {
	ATTACHMENT_TAP_NETNS, /* private: the tap, the VMM and the three sockets below */
	ATTACHMENT_POD_NETNS, /* the CNI's: where upstream sockets are made */
	ATTACHMENT_TCP,	      /* transparent listener for every connection that the filter admits */
	ATTACHMENT_DNS_UDP,
	ATTACHMENT_DNS_TCP,
	ATTACHMENT_FDS
};
