/* The relay's TCP connections: who is let in, and how many. */
#pragma once

#include "shim/inbound.h"
#include "shim/inbound_site.h"

struct inbound_tcp;

int inbound_tcp_new(struct inbound_site *site, struct inbound_tcp **ret, struct error *err);
void inbound_tcp_free(struct inbound_tcp *tcp);

/* The listener to steer connections to. */
int inbound_tcp_socket(const struct inbound_tcp *tcp);
unsigned inbound_tcp_count(const struct inbound_tcp *tcp);
void inbound_tcp_forward(struct inbound_tcp *tcp, int client, uint16_t port,
			 inbound_greet_fn *greet);
/* Relays the connections that have waited for the guest. */
void inbound_tcp_release(struct inbound_tcp *tcp);
/* Resets the connections that the plan no longer allows. */
void inbound_tcp_review(struct inbound_tcp *tcp);
