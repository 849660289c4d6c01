#include "lib/netlink.h"

#include "lib/span.h"

#include <arpa/inet.h>
#include <linux/fib_rules.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#define UPSERT (NLM_F_CREATE | NLM_F_REPLACE)
/* For "%u.%u.%u.%u". */
#define OCTETS(a) (a) >> 24, (a) >> 16 & 255, (a) >> 8 & 255, (a)&255

struct request {
	struct nlmsghdr header;
	uint8_t body[256];
	bool overflowed;
};

static void put_bytes(struct request *request, const void *bytes, size_t len)
{
	size_t used = request->header.nlmsg_len - NLMSG_HDRLEN;

	if (NLMSG_ALIGN(len) > sizeof(request->body) - used) {
		request->overflowed = true;
		return;
	}
	memcpy(request->body + used, bytes, len);
	request->header.nlmsg_len += NLMSG_ALIGN(len);
}

static struct request request_make(uint16_t type, uint16_t flags, const void *fixed, size_t len)
{
	struct request request = { .header = { .nlmsg_len = NLMSG_HDRLEN,
					       .nlmsg_type = type,
					       .nlmsg_flags = NLM_F_REQUEST | flags } };

	put_bytes(&request, fixed, len);
	return request;
}

static void put(struct request *request, uint16_t type, const void *value, size_t len)
{
	struct rtattr attribute = { .rta_len = RTA_LENGTH(len), .rta_type = type };

	put_bytes(request, &attribute, sizeof(attribute));
	put_bytes(request, value, len);
}

static void put_number(struct request *request, uint16_t type, uint32_t value)
{
	if (value)
		put(request, type, &value, sizeof(value));
}

static void put_address(struct request *request, uint16_t type, uint32_t address)
{
	put_number(request, type, htonl(address));
}

/* Copies out a fixed part, and moves past it and its padding. */
static bool take_fixed(struct span *in, void *out, size_t len)
{
	struct span bytes;

	if (!span_take(in, NLMSG_ALIGN(len), &bytes))
		return false;
	memcpy(out, bytes.ptr, len);
	return true;
}

/* The last payload of a run may lack its padding. */
static bool take_payload(struct span *in, size_t total, size_t header, struct span *ret)
{
	if (total < header || !span_take(in, total - header, ret))
		return false;
	span_take(in, NLMSG_ALIGN(total) - total, NULL);
	return true;
}

static struct span find_attribute(struct span attributes, uint16_t type)
{
	struct rtattr attribute;
	struct span value;

	while (take_fixed(&attributes, &attribute, sizeof(attribute)) &&
	       take_payload(&attributes, attribute.rta_len, sizeof(attribute), &value))
		if (attribute.rta_type == type)
			return value;
	return SPAN(NULL, 0);
}

/* Without a visitor, asks for an acknowledgement; with one, for a dump. */
static int transact(int fd, struct request *request, netlink_visit_fn *visit, void *ctx)
{
	static uint32_t sequence;
	uint8_t reply[32768]; /* the most that the kernel puts in one datagram of a dump */

	if (request->overflowed)
		return -EMSGSIZE;
	request->header.nlmsg_flags |= visit ? NLM_F_DUMP : NLM_F_ACK;
	request->header.nlmsg_seq = ++sequence;
	if (TEMP_FAILURE_RETRY(send(fd, request, request->header.nlmsg_len, 0)) < 0)
		return negative_errno(errno);

	for (;;) {
		ssize_t len = TEMP_FAILURE_RETRY(recv(fd, reply, sizeof(reply), MSG_TRUNC));
		struct span in = SPAN(reply, len), body;
		struct nlmsghdr header;
		int status;

		if (len < 0)
			return negative_errno(errno);
		if (in.len > sizeof(reply))
			return -EMSGSIZE;
		while (take_fixed(&in, &header, sizeof(header))) {
			if (!take_payload(&in, header.nlmsg_len, sizeof(header), &body))
				return -EPROTO;
			if (header.nlmsg_seq != request->header.nlmsg_seq)
				continue;
			if (header.nlmsg_type == NLMSG_ERROR || header.nlmsg_type == NLMSG_DONE)
				return take_fixed(&body, &status, sizeof(status)) ? status
										  : -EPROTO;
			if (visit)
				visit(ctx, body);
		}
	}
}

int netlink_ask(int fd, uint16_t type, struct span body, netlink_visit_fn *visit, void *ctx)
{
	struct request request = request_make(type, 0, body.ptr, body.len);

	return transact(fd, &request, visit, ctx);
}

int netlink_open(int *ret_fd, struct error *err)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0)
		return error_set(err, errno, "open a netlink socket");
	*ret_fd = fd;
	return 0;
}

struct link_search {
	struct span mac;
	unsigned found;
};

static void visit_link(void *ctx, struct span body)
{
	struct link_search *search = ctx;
	struct ifinfomsg link;

	if (!search->found && take_fixed(&body, &link, sizeof(link)) &&
	    span_equal(find_attribute(body, IFLA_ADDRESS), search->mac))
		search->found = link.ifi_index;
}

int netlink_find_link(int fd, const uint8_t mac[NETLINK_MAC_SIZE], unsigned *ret_link,
		      struct error *err)
{
	struct ifinfomsg any = { 0 };
	struct request request = request_make(RTM_GETLINK, 0, &any, sizeof(any));
	struct link_search search = { .mac = SPAN(mac, NETLINK_MAC_SIZE) };
	int r = transact(fd, &request, visit_link, &search);

	if (r < 0)
		return error_set(err, r, "list links");
	if (!search.found)
		return error_msg(err, ENODEV,
				 "no link has the address %02x:%02x:%02x:%02x:%02x:%02x", mac[0],
				 mac[1], mac[2], mac[3], mac[4], mac[5]);
	*ret_link = search.found;
	return 0;
}

static void visit_address(void *ctx, struct span body)
{
	uint32_t *found = ctx;
	struct ifaddrmsg address;
	struct span local;

	if (*found || !take_fixed(&body, &address, sizeof(address)) ||
	    address.ifa_scope != RT_SCOPE_UNIVERSE)
		return;
	local = find_attribute(body, IFA_LOCAL);
	span_take_be(&local, 4, found);
}

int netlink_find_address(int fd, uint32_t *ret_address, struct error *err)
{
	struct ifaddrmsg any = { .ifa_family = AF_INET };
	struct request request = request_make(RTM_GETADDR, 0, &any, sizeof(any));
	uint32_t found = 0;
	int r = transact(fd, &request, visit_address, &found);

	if (r < 0)
		return error_set(err, r, "list addresses");
	if (!found)
		return error_msg(err, ENOENT, "no link has a global IPv4 address");
	*ret_address = found;
	return 0;
}

int netlink_set_link(int fd, unsigned link, const struct netlink_link *settings, struct error *err)
{
	unsigned flags = settings->up ? IFF_UP : 0;
	struct ifinfomsg fixed = { .ifi_index = link, .ifi_flags = flags, .ifi_change = flags };
	struct request request = request_make(RTM_SETLINK, 0, &fixed, sizeof(fixed));
	int r;

	put_number(&request, IFLA_MTU, settings->mtu);
	if (settings->mac)
		put(&request, IFLA_ADDRESS, settings->mac, NETLINK_MAC_SIZE);
	r = transact(fd, &request, NULL, NULL);
	return r < 0 ? error_set(err, r, "configure link %u", link) : 0;
}

static int change_address(int fd, bool add, unsigned link, uint32_t address, uint8_t prefix_length,
			  struct error *err)
{
	struct ifaddrmsg fixed = { .ifa_family = AF_INET,
				   .ifa_prefixlen = prefix_length,
				   .ifa_index = link };
	struct request request = request_make(add ? RTM_NEWADDR : RTM_DELADDR, add ? UPSERT : 0,
					      &fixed, sizeof(fixed));
	int r;

	/* Without an address, a removal would take whichever comes first. */
	address = htonl(address);
	put(&request, IFA_LOCAL, &address, sizeof(address));
	put(&request, IFA_ADDRESS, &address, sizeof(address));
	r = transact(fd, &request, NULL, NULL);
	if (r < 0)
		return error_set(err, r, "%s address %u.%u.%u.%u/%u on link %u",
				 add ? "add" : "remove", OCTETS(ntohl(address)), prefix_length,
				 link);
	return 0;
}

int netlink_add_address(int fd, unsigned link, uint32_t address, uint8_t prefix_length,
			struct error *err)
{
	return change_address(fd, true, link, address, prefix_length, err);
}

int netlink_remove_address(int fd, unsigned link, uint32_t address, uint8_t prefix_length,
			   struct error *err)
{
	return change_address(fd, false, link, address, prefix_length, err);
}

int netlink_add_route(int fd, const struct netlink_route *route, struct error *err)
{
	struct rtmsg fixed = { .rtm_family = AF_INET,
			       .rtm_dst_len = route->prefix_length,
			       .rtm_table = RT_TABLE_MAIN,
			       .rtm_protocol = RTPROT_STATIC,
			       .rtm_scope = route->scope,
			       .rtm_type = route->type ? route->type : RTN_UNICAST };
	struct request request = request_make(RTM_NEWROUTE, UPSERT, &fixed, sizeof(fixed));
	int r;

	put_address(&request, RTA_DST, route->destination);
	put_address(&request, RTA_GATEWAY, route->gateway);
	put_address(&request, RTA_PREFSRC, route->source);
	put_number(&request, RTA_OIF, route->link);
	put_number(&request, RTA_TABLE, route->table);
	r = transact(fd, &request, NULL, NULL);
	if (r < 0)
		return error_set(err, r, "add a route to %u.%u.%u.%u/%u",
				 OCTETS(route->destination), route->prefix_length);
	return 0;
}

int netlink_add_rule(int fd, const struct netlink_rule *rule, struct error *err)
{
	struct fib_rule_hdr fixed = { .family = AF_INET,
				      .dst_len = rule->prefix_length,
				      .action = FR_ACT_TO_TBL };
	struct request request =
		request_make(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, &fixed, sizeof(fixed));
	int r;

	put_number(&request, FRA_PRIORITY, rule->priority);
	put_number(&request, FRA_TABLE, rule->table);
	put_address(&request, FRA_DST, rule->destination);
	if (rule->input_link)
		put(&request, FRA_IIFNAME, rule->input_link, strlen(rule->input_link) + 1);
	r = transact(fd, &request, NULL, NULL);
	if (r < 0 && r != -EEXIST)
		return error_set(err, r, "add a rule for routing table %u", rule->table);
	return 0;
}

int netlink_add_neighbour(int fd, unsigned link, uint32_t address,
			  const uint8_t mac[NETLINK_MAC_SIZE], struct error *err)
{
	struct ndmsg fixed = { .ndm_family = AF_INET,
			       .ndm_ifindex = link,
			       .ndm_state = NUD_PERMANENT };
	struct request request = request_make(RTM_NEWNEIGH, UPSERT, &fixed, sizeof(fixed));
	int r;

	put_address(&request, NDA_DST, address);
	put(&request, NDA_LLADDR, mac, NETLINK_MAC_SIZE);
	r = transact(fd, &request, NULL, NULL);
	return r < 0 ? error_set(err, r, "add neighbour %u.%u.%u.%u", OCTETS(address)) : 0;
}

int netlink_add_clsact(int fd, unsigned link, struct error *err)
{
	struct tcmsg fixed = { .tcm_ifindex = link,
			       .tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0),
			       .tcm_parent = TC_H_CLSACT };
	struct request request =
		request_make(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, &fixed, sizeof(fixed));
	int r;

	put(&request, TCA_KIND, "clsact", sizeof("clsact"));
	r = transact(fd, &request, NULL, NULL);
	return r < 0 && r != -EEXIST ? error_set(err, r, "add clsact to link %u", link) : 0;
}
