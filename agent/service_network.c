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

/* Kept open, so that no clone pays for making one. */
static int netlink = -1;

/* The link that was last brought up, which is also the one for requests that name no device. */
static struct {
	struct ether_addr mac;
	unsigned index, mtu;
} current;

static const struct netlink_route default_route = { .gateway = GATEWAY_ADDRESS_HOST_ORDER,
						    .source = GUEST_ADDRESS_HOST_ORDER };
static const struct ether_addr gateway_mac = { { GATEWAY_MAC_BYTES } };
/* The private address, that route and that neighbour are as the template has them. */
static bool is_prepared;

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
	bool known = !*device || (is_prepared && text_equal(device, GUEST_DEVICE));

	*ret = known ? current.index : if_nametoindex(device);
	return *ret ? 0 : error_msg(err, ENODEV, "there is no interface \"%s\"", device);
}

static int add_address(unsigned link, const Types__IPAddress *entry, struct error *err)
{
	uint32_t address;
	uint8_t length;
	int r = parse_address(entry->address, &address, err);

	if (r == 0)
		r = parse_prefix_length(entry->mask, &length, err);
	if (r < 0 ||
	    (is_prepared && address == GUEST_ADDRESS_HOST_ORDER && length == GUEST_PREFIX_LENGTH))
		return r;
	return netlink_add_address(netlink, link, address, length, err);
}

static int raise_link(const struct ether_addr *mac, unsigned mtu, struct error *err)
{
	unsigned index;
	int r;

	if (current.index && memcmp(mac, &current.mac, sizeof(*mac)) == 0 &&
	    (!mtu || mtu == current.mtu))
		return 0;
	r = netlink_find_link(netlink, mac->ether_addr_octet, &index, err);
	if (r == 0)
		r = netlink_set_link(netlink, index,
				     &(struct netlink_link){ .up = true, .mtu = mtu }, err);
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
	struct netlink_route route = default_route;
	int r = raise_link(&mac, GUEST_MTU, err);

	route.link = current.index;
	if (r < 0 ||
	    (r = netlink_add_address(netlink, route.link, route.source, GUEST_PREFIX_LENGTH, err)) <
		    0 ||
	    (r = netlink_add_route(netlink, &route, err)) < 0 ||
	    (r = netlink_add_neighbour(netlink, route.link, route.gateway,
				       gateway_mac.ether_addr_octet, err)) < 0)
		return r;
	is_prepared = true;
	return 0;
}

void network_distrust_template(void)
{
	is_prepared = false;
}

int network_setup(struct error *err)
{
	const struct netlink_link up = { .up = true };

	return netlink_open(&netlink, err) ?: netlink_set_link(netlink, NETLINK_LOOPBACK, &up, err);
}

int network_remove_address(uint32_t address, struct error *err)
{
	int r = address ? netlink_remove_address(netlink, current.index, address, 32, err) : 0;

	/* A privileged container may have removed it. */
	return r == -EADDRNOTAVAIL ? 0 : r;
}

static int update_interface(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			    struct error *err)
{
	const Types__Interface *interface =
		((const Grpc__UpdateInterfaceRequest *)message)->interface;
	struct ether_addr mac;
	int r;

	if (!interface)
		return error_msg(err, EINVAL, "the request has no interface");
	r = parse_mac(interface->hwaddr, &mac, err);
	if (r == 0)
		r = raise_link(&mac, interface->mtu, err);
	for (size_t i = 0; r == 0 && i < interface->n_ipaddresses; i++)
		r = add_address(current.index, interface->ipaddresses[i], err);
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

static bool is_default_route(const struct netlink_route *route)
{
	return route->prefix_length == 0 && route->link == current.index &&
	       route->gateway == default_route.gateway && route->source == default_route.source;
}

static int add_route(const Types__Route *entry, struct error *err)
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
	if (r < 0 || (is_prepared && is_default_route(&route)))
		return r;
	return netlink_add_route(netlink, &route, err);
}

static int update_routes(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			 struct error *err)
{
	const Grpc__Routes *routes = ((const Grpc__UpdateRoutesRequest *)message)->routes;
	int r = 0;

	for (size_t i = 0; r == 0 && routes && i < routes->n_routes; i++)
		r = add_route(routes->routes[i], err);
	if (r == 0)
		ttrpc_reply(call, routes);
	return r;
}

static int add_neighbour(const Types__ARPNeighbor *entry, struct error *err)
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
	if (r < 0 || (is_prepared && link == current.index && address == default_route.gateway &&
		      memcmp(&mac, &gateway_mac, sizeof(mac)) == 0))
		return r;
	return netlink_add_neighbour(netlink, link, address, mac.ether_addr_octet, err);
}

static int add_neighbours(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	const Grpc__ARPNeighbors *list = ((const Grpc__AddARPNeighborsRequest *)message)->neighbors;
	int r = 0;

	for (size_t i = 0; r == 0 && list && i < list->n_arpneighbors; i++)
		r = add_neighbour(list->arpneighbors[i], err);
	return reply_empty(call, r);
}

const struct ttrpc_method kata_network_methods[] = {
	{ "UpdateInterface", update_interface },
	{ "UpdateRoutes", update_routes },
	{ "AddARPNeighbors", add_neighbours },
	{ 0 },
};
