/*
 * Synchronous rtnetlink, for IPv4. A socket acts on the network namespace it was opened in.
 * Addresses are in host order. Adding what already exists replaces it.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#include <stdbool.h>
#include <stdint.h>

#define NETLINK_MAC_SIZE 6
/* The same in every namespace. */
#define NETLINK_LOOPBACK 1

/* In each of these, a zero field is left out of the request. */

struct netlink_link {
	bool up;
	unsigned mtu;
	const uint8_t *mac;
};

struct netlink_route {
	uint32_t destination;
	uint8_t prefix_length;
	unsigned link;
	uint32_t gateway;
	uint32_t source; /* preferred */
	uint32_t table;	 /* the main one by default */
	uint8_t type;	 /* RTN_*, unicast by default */
	uint8_t scope;	 /* RT_SCOPE_*, universe by default */
};

/* Looks up the table for packets that match. */
struct netlink_rule {
	uint32_t priority;
	const char *input_link;
	uint32_t destination;
	uint8_t prefix_length;
	uint32_t table;
};

int netlink_open(int *ret_fd, struct error *err);

/* Sees the body of each message of a dump. */
typedef void netlink_visit_fn(void *ctx, struct span body);
/* Any request, on a netlink socket of any family. With a visitor, it asks for a dump. */
int netlink_ask(int fd, uint16_t type, struct span body, netlink_visit_fn *visit, void *ctx);

/* -ENODEV if no link has that address. */
int netlink_find_link(int fd, const uint8_t mac[NETLINK_MAC_SIZE], unsigned *ret_link,
		      struct error *err);
/* The first address of global scope on any link, or -ENOENT. */
int netlink_find_address(int fd, uint32_t *ret_address, struct error *err);

int netlink_set_link(int fd, unsigned link, const struct netlink_link *settings, struct error *err);
int netlink_add_address(int fd, unsigned link, uint32_t address, uint8_t prefix_length,
			struct error *err);
int netlink_remove_address(int fd, unsigned link, uint32_t address, uint8_t prefix_length,
			   struct error *err);
int netlink_add_route(int fd, const struct netlink_route *route, struct error *err);
/* A rule is told from another by its priority, so give it one. */
int netlink_add_rule(int fd, const struct netlink_rule *rule, struct error *err);
/* A permanent entry, so that nothing waits for ARP or believes it. */
int netlink_add_neighbour(int fd, unsigned link, uint32_t address,
			  const uint8_t mac[NETLINK_MAC_SIZE], struct error *err);
/* The clsact queueing discipline, on which eBPF programs are attached. */
int netlink_add_clsact(int fd, unsigned link, struct error *err);
