/*
 * The namespace has no link but the tap and its own loopback, and does not forward, so nothing
 * leaves it whatever the filter does. Routing delivers every packet from the tap locally, where the
 * filter has already chosen its socket.
 *
 * This is on a pod's cold-start path. The tap is configured while it is down, when no step has to
 * wait for an RCU grace period.
 */
#include "shim/network.h"

#include "lib/datapath.h"
#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/inet.h"
#include "lib/netlink.h"
#include "lib/netns.h"
#include "lib/tap.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#define LOCAL_TABLE 100
#define LOCAL_RULE_PRIORITY 100

DEFINE_CLEANUP(struct network *, network_free)

static int set_sysctls(struct error *err)
{
	static const struct {
		const char *path, *value;
		bool optional;
	} settings[] = {
		/* A new namespace inherits this from the node, which forwards. */
		{ "/proc/sys/net/ipv4/ip_forward", "0", false },
		{ "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", true },
		/*
		 * A SYN that is assigned to a listener cannot take over from a socket in TIME-WAIT,
		 * so a guest that reused a port would stall. A tap has no stray segments to wait
		 * out. FIN-WAIT-2 uses those buckets too, for all but its excess over 60 s.
		 */
		{ "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0", false },
		{ "/proc/sys/net/ipv4/tcp_fin_timeout", "120", false },
		/* The filter would reset a cookie's ACK, which has no socket. */
		{ "/proc/sys/net/ipv4/tcp_syncookies", "0", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		int r = fs_set(AT_FDCWD, settings[i].path, settings[i].value, err);

		if (r < 0 && !(r == -ENOENT && settings[i].optional))
			return r;
	}
	return 0;
}

static int prepare_links(unsigned tap, struct error *err)
{
	const struct netlink_link up = { .up = true };
	const struct netlink_rule from_tap = { .priority = LOCAL_RULE_PRIORITY,
					       .input_link = DATAPATH_TAP_NAME,
					       .table = LOCAL_TABLE };
	const struct netlink_route all_local = { .link = NETLINK_LOOPBACK,
						 .table = LOCAL_TABLE,
						 .type = RTN_LOCAL,
						 .scope = RT_SCOPE_HOST };
	auto_close int fd = -1;
	int r = netlink_open(&fd, err);

	if (r == 0)
		r = netlink_add_clsact(fd, tap, err);
	if (r == 0)
		r = netlink_add_rule(fd, &from_tap, err);
	if (r == 0)
		r = netlink_set_link(fd, NETLINK_LOOPBACK, &up, err);
	return r ?: netlink_add_route(fd, &all_local, err);
}

static int raise_tap(const struct network *network, struct error *err)
{
	static const uint8_t gateway_mac[] = { GATEWAY_MAC_BYTES },
			     guest_mac[] = { GUEST_MAC_BYTES };
	const struct netlink_link gateway = { .up = true, .mtu = GUEST_MTU, .mac = gateway_mac };
	unsigned tap = network->index;
	/* The guest owns the pod's address too, and that is where the inbound relay calls it. */
	const struct netlink_route to_pod = { .destination = network->pod_ip,
					      .prefix_length = 32,
					      .link = tap,
					      .gateway = GUEST_ADDRESS_HOST_ORDER };
	auto_close int fd = -1;
	int r = netns_socket(network->fds[ATTACHMENT_TAP_NETNS], AF_NETLINK, SOCK_RAW,
			     NETLINK_ROUTE, &fd, err);

	if (r == 0)
		r = netlink_set_link(fd, tap, &gateway, err);
	if (r == 0)
		r = netlink_add_address(fd, tap, GATEWAY_ADDRESS_HOST_ORDER, GUEST_PREFIX_LENGTH,
					err);
	if (r == 0)
		r = netlink_add_neighbour(fd, tap, GUEST_ADDRESS_HOST_ORDER, guest_mac, err);
	if (r == 0 && network->pod_ip)
		r = netlink_add_route(fd, &to_pod, err);
	return r;
}

/* Bound to the tap, so that the VMM, which shares the namespace, cannot reach it by loopback. */
static int open_socket(unsigned tap, int type, uint32_t address, uint16_t port, int *ret_fd,
		       struct error *err)
{
	auto_close int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || inet_option(fd, SOL_IP, IP_TRANSPARENT, 1) < 0 ||
	    inet_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, tap) < 0 ||
	    (type == SOCK_DGRAM && inet_option(fd, SOL_IP, IP_PKTINFO, 1) < 0) ||
	    inet_bind(fd, (struct endpoint){ address, port }) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return error_set(err, errno, "listen on port %u", port);
	*ret_fd = take_fd(&fd);
	return 0;
}

static int furnish(void *ctx, struct error *err)
{
	struct network *network = ctx;
	unsigned tap = network->index;
	int r = set_sysctls(err);

	if (r == 0)
		r = tap_open(DATAPATH_TAP_NAME, network->index, &network->tap, err);
	if (r == 0)
		r = prepare_links(tap, err);
	if (r == 0)
		r = open_socket(tap, SOCK_STREAM, GATEWAY_ADDRESS_HOST_ORDER,
				DATAPATH_LISTENER_PORT, &network->fds[ATTACHMENT_TCP], err);
	if (r == 0)
		r = open_socket(tap, SOCK_DGRAM, INADDR_ANY, DATAPATH_DNS_PORT,
				&network->fds[ATTACHMENT_DNS_UDP], err);
	if (r == 0)
		r = open_socket(tap, SOCK_STREAM, INADDR_ANY, DATAPATH_DNS_PORT,
				&network->fds[ATTACHMENT_DNS_TCP], err);
	return r;
}

static int find_pod_address(struct network *network, struct error *err)
{
	auto_close int fd = -1;
	uint32_t address = 0;
	int r = netns_socket(network->fds[ATTACHMENT_POD_NETNS], AF_NETLINK, SOCK_RAW,
			     NETLINK_ROUTE, &fd, err);

	if (r == 0)
		r = netlink_find_address(fd, &address, err);
	if (r < 0)
		return r == -ENOENT && fd >= 0 ? 0 : r;
	network->pod_ip = address;
	address = htonl(address);
	inet_ntop(AF_INET, &address, network->pod_address, sizeof(network->pod_address));
	return 0;
}

int network_new(unsigned index, struct network **ret, struct error *err)
{
	auto_with(network_free) struct network *network = NULL;
	int r;

	if (index <= NETLINK_LOOPBACK || index > INT_MAX)
		return error_msg(err, EINVAL, "%u cannot be the index of a tap", index);
	network = malloc(sizeof(*network));
	if (!network)
		return error_oom(err);
	*network = (struct network){ .tap = -1, .index = index };
	for (size_t i = 0; i < ATTACHMENT_FDS; i++)
		network->fds[i] = -1;

	r = netns_create(&network->fds[ATTACHMENT_TAP_NETNS], err);
	if (r == 0)
		r = netns_run(network->fds[ATTACHMENT_TAP_NETNS], furnish, network, err);
	if (r < 0)
		return error_wrap(err, r, "set up the guest's network");
	*ret = take_ptr(&network);
	return 0;
}

int network_join(struct network *network, const char *pod_netns_path, struct error *err)
{
	int r;

	network->fds[ATTACHMENT_POD_NETNS] = open(pod_netns_path, O_RDONLY | O_CLOEXEC);
	if (network->fds[ATTACHMENT_POD_NETNS] < 0)
		return error_set(err, errno, "open the pod's network namespace %s", pod_netns_path);
	r = find_pod_address(network, err);
	if (r < 0)
		return error_wrap(err, r, "read the pod's network namespace %s", pod_netns_path);
	r = raise_tap(network, err);
	return r < 0 ? error_wrap(err, r, "set up the guest's network") : 0;
}

void network_free(struct network *network)
{
	if (!network)
		return;
	close_fd(&network->tap);
	for (size_t i = 0; i < ATTACHMENT_FDS; i++)
		close_fd(&network->fds[i]);
	free(network);
}
