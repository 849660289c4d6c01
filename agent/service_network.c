/* Calls that configure the guest's one interface. */
#include "agent/service.h"
#include "lib/guest.h"
#include "lib/netlink.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/text.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/ether.h>

/* The link that was last brought up, which is also the one for requests that name no device. */
static struct {
	struct ether_addr mac;
	unsigned index, mtu;
} current;

/* An empty text is the zero address. */
static int parse_address(const char *text, uint32_t *ret, struct error *err)
{
	struct in_addr address = { 0 };

	if (*text && inet_pton(AF_INET, text, &address) != 1)
		return error_msg(err, EINVAL, "\"%s\" is not an IPv4 address", text);
	*ret = ntohl(address.s_addr);
	return 0;
}

static int parse_prefix_length(const char *text, uint8_t *ret, struct error *err)
{
	uint64_t length;

	if (text_to_uint(span_from(text), 32, &length) < 0)
		return error_msg(err, EINVAL, "\"%s\" is not an IPv4 prefix length", text);
	*ret = length;
	return 0;
}

static int parse_mac(const char *text, struct ether_addr *ret, struct error *err)
{
	if (!ether_aton_r(text, ret))
		return error_msg(err, EINVAL, "\"%s\" is not a MAC address", text);
	return 0;
}

static int find_link(const char *device, unsigned *ret, struct error *err)
{
	*ret = *device ? if_nametoindex(device) : current.index;
	return *ret ? 0 : error_msg(err, ENODEV, "there is no interface \"%s\"", device);
}

static int add_address(int fd, unsigned link, const Types__IPAddress *entry, struct error *err)
{
	uint32_t address;
	uint8_t length;
	int r = parse_address(entry->address, &address, err);

	if (r == 0)
		r = parse_prefix_length(entry->mask, &length, err);
	return r < 0 ? r : netlink_add_address(fd, link, address, length, err);
}

static int raise_link(int fd, const struct ether_addr *mac, unsigned mtu, struct error *err)
{
	unsigned index;
	int r;

	if (current.index && memcmp(mac, &current.mac, sizeof(*mac)) == 0 &&
	    (!mtu || mtu == current.mtu))
		return 0;
	r = netlink_find_link(fd, mac->ether_addr_octet, &index, err);
	if (r == 0)
		r = netlink_set_link(fd, index, &(struct netlink_link){ .up = true, .mtu = mtu },
				     err);
	if (r < 0)
		return r;
	current.mac = *mac;
	current.index = index;
	current.mtu = mtu;
	return 0;
}

int network_prepare_template(struct error *err)
{
	static const struct ether_addr mac = { { GUEST_MAC_BYTES } };
	auto_close int fd = -1;
	int r = netlink_open(&fd, err);

	return r < 0 ? r : raise_link(fd, &mac, GUEST_MTU, err);
}

int network_remove_address(uint32_t address, struct error *err)
{
	auto_close int fd = -1;
	int r = address ? netlink_open(&fd, err) : 0;

	if (r == 0 && address)
		r = netlink_remove_address(fd, current.index, address, 32, err);
	/* A privileged container may have removed it. */
	return r == -EADDRNOTAVAIL ? 0 : r;
}

static int update_interface(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			    struct error *err)
{
	const Types__Interface *interface =
		((const Grpc__UpdateInterfaceRequest *)message)->interface;
	auto_close int fd = -1;
	struct ether_addr mac;
	int r;

	if (!interface)
		return error_msg(err, EINVAL, "the request has no interface");
	r = parse_mac(interface->hwaddr, &mac, err);
	if (r == 0)
		r = netlink_open(&fd, err);
	if (r == 0)
		r = raise_link(fd, &mac, interface->mtu, err);
	for (size_t i = 0; r == 0 && i < interface->n_ipaddresses; i++)
		r = add_address(fd, current.index, interface->ipaddresses[i], err);
	if (r == 0)
		ttrpc_reply(call, interface);
	return r;
}

static int parse_destination(const char *text, struct netlink_route *route, struct error *err)
{
	auto_free char *address = strndup(text, strcspn(text, "/"));
	const char *slash = strchr(text, '/');
	int r = address ? parse_address(address, &route->destination, err) : error_oom(err);

	route->prefix_length = route->destination ? 32 : 0;
	return r == 0 && slash ? parse_prefix_length(slash + 1, &route->prefix_length, err) : r;
}

static int add_route(int fd, const Types__Route *entry, struct error *err)
{
	struct netlink_route route = { 0 };
	int r = parse_destination(entry->dest, &route, err);

	if (r == 0)
		r = parse_address(entry->gateway, &route.gateway, err);
	if (r == 0)
		r = parse_address(entry->source, &route.source, err);
	if (r == 0)
		r = find_link(entry->device, &route.link, err);
	route.scope = route.gateway ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK;
	return r < 0 ? r : netlink_add_route(fd, &route, err);
}

static int update_routes(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			 struct error *err)
{
	const Grpc__Routes *routes = ((const Grpc__UpdateRoutesRequest *)message)->routes;
	auto_close int fd = -1;
	int r = netlink_open(&fd, err);

	for (size_t i = 0; r == 0 && routes && i < routes->n_routes; i++)
		r = add_route(fd, routes->routes[i], err);
	if (r == 0)
		ttrpc_reply(call, routes);
	return r;
}

static int add_neighbour(int fd, const Types__ARPNeighbor *entry, struct error *err)
{
	struct ether_addr mac;
	uint32_t address;
	unsigned link;
	int r;

	if (!entry->toipaddress)
		return error_msg(err, EINVAL, "a neighbour has no address");
	r = parse_address(entry->toipaddress->address, &address, err);
	if (r == 0)
		r = parse_mac(entry->lladdr, &mac, err);
	if (r == 0)
		r = find_link(entry->device, &link, err);
	return r < 0 ? r : netlink_add_neighbour(fd, link, address, mac.ether_addr_octet, err);
}

static int add_neighbours(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	const Grpc__ARPNeighbors *list = ((const Grpc__AddARPNeighborsRequest *)message)->neighbors;
	auto_close int fd = -1;
	int r = netlink_open(&fd, err);

	for (size_t i = 0; r == 0 && list && i < list->n_arpneighbors; i++)
		r = add_neighbour(fd, list->arpneighbors[i], err);
	return reply_empty(call, r);
}

const struct ttrpc_method kata_network_methods[] = {
	{ "UpdateInterface", update_interface },
	{ "UpdateRoutes", update_routes },
	{ "AddARPNeighbors", add_neighbours },
	{ 0 },
};
