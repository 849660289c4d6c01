/* The relay's UDP flows. Each is one client's exchange with one port. */
#pragma once

#include "shim/inbound_site.h"

struct inbound_udp;

int inbound_udp_new(struct inbound_site *site, struct inbound_udp **ret, struct error *err);
void inbound_udp_free(struct inbound_udp *udp);

/* The socket to steer each flow's first datagrams to. */
int inbound_udp_socket(const struct inbound_udp *udp);
/* Passes on the datagrams that have waited for the guest. */
void inbound_udp_release(struct inbound_udp *udp);
/* Ends the flows that the plan no longer allows. */
void inbound_udp_review(struct inbound_udp *udp);
