#include "node/addresses.h"

#include "lib/fs.h"
#include "lib/ip.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/netns.h"
#include "lib/text.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>

/* Listing them takes a look at every pod's link, so changes that come together share one. */
#define SETTLE_MS 200
#define RETRY_MS 5000
#define NOTICES_PER_TURN 64

static struct {
	int netns, notices;
	struct watch *watch;
	struct timer *timer;
	void (*changed)(void);
	json_t *own, *cluster;
} addresses;

static struct ip_addr address_of(const struct sockaddr *address)
{
	struct ip_addr ip = IP_NONE;

	if (address && address->sa_family == AF_INET)
		ip = ip_from_v4(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr));
	else if (address && address->sa_family == AF_INET6)
		memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr,
		       sizeof(ip.bytes));
	return ip;
}

/* With IPVS, kube-proxy and kube-router give one interface the address of every Service. */
static bool holds_services(const char *interface)
{
	return text_equal(interface, "kube-ipvs0") || text_equal(interface, "kube-dummy-if");
}

static int collect(void *found, struct error *err)
{
	struct ifaddrs *all;
	int r = 0;

	if (getifaddrs(&all) < 0)
		return error_set(err, errno, "list the node's addresses");
	for (const struct ifaddrs *each = all; each && r == 0; each = each->ifa_next) {
		struct ip_addr ip = address_of(each->ifa_addr);

		if (ip_classify(ip) != IP_CLOSED && !holds_services(each->ifa_name) &&
		    buf_append(found, SPAN(&ip, sizeof(ip))) < 0)
			r = error_oom(err);
	}
	freeifaddrs(all);
	return r;
}

static int compare(const void *a, const void *b)
{
	return ip_compare(*(const struct ip_addr *)a, *(const struct ip_addr *)b);
}

/* Returns whether they have changed, or a negative errno. */
static int refresh(struct error *err)
{
	auto_json json_t *list = json_array();
	auto_buf struct buf found = { 0 };
	int r = netns_run(addresses.netns, collect, &found, err);
	struct ip_addr *ips = (struct ip_addr *)found.data;
	size_t n_ips = found.len / sizeof(*ips);

	if (r < 0 || !list)
		return r ?: error_oom(err);
	if (n_ips > 0)
		qsort(ips, n_ips, sizeof(*ips), compare);
	for (size_t i = 0; i < n_ips; i++)
		if ((i == 0 || ip_compare(ips[i - 1], ips[i]) != 0) &&
		    json_array_append_new(list, json_string(IP_TEXT(ips[i]))) < 0)
			return error_oom(err);
	if (json_equal(list, addresses.own))
		return false;
	json_decref(addresses.own);
	addresses.own = take_ptr(&list);
	return true;
}

static void on_timer(UNUSED void *ctx)
{
	struct error err;
	int r = refresh(&err);

	if (r < 0) {
		log_warning("%s", err.message);
		timer_start(addresses.timer, RETRY_MS);
	} else if (r > 0) {
		addresses.changed();
	}
}

/* The kernel sends one to a datagram. An error means that some were lost. */
static void on_notices(UNUSED void *ctx, UNUSED unsigned events)
{
	for (int i = 0; i < NOTICES_PER_TURN; i++) {
		struct {
			struct nlmsghdr header;
			struct ifaddrmsg address;
		} notice = { 0 };

		if (recv(addresses.notices, &notice, sizeof(notice), 0) < 0 && errno == EAGAIN)
			return;
		/* Each pod's link gets such an address, and those are all closed anyway. */
		if (notice.address.ifa_family == AF_INET6 &&
		    notice.address.ifa_scope == RT_SCOPE_LINK)
			continue;
		if (!timer_running(addresses.timer))
			timer_start(addresses.timer, SETTLE_MS);
	}
}

static int subscribe(struct error *err)
{
	const struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
					    .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	int r = netns_socket(addresses.netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE,
			     &addresses.notices, err);

	if (r < 0)
		return r;
	if (bind(addresses.notices, (const struct sockaddr *)&groups, sizeof(groups)) < 0)
		return error_set(err, errno, "follow the node's addresses");
	addresses.watch = watch_new(addresses.notices, on_notices, NULL);
	if (!addresses.watch)
		return error_oom(err);
	watch_set(addresses.watch, WATCH_READ);
	return 0;
}

int addresses_start(const char *netns, void (*changed)(void), struct error *err)
{
	int r;

	addresses.netns = open(netns, O_RDONLY | O_CLOEXEC);
	if (addresses.netns < 0)
		return error_set(err, errno, "open the node's network namespace, %s", netns);
	addresses.changed = changed;
	addresses.timer = timer_new(on_timer, NULL);
	r = addresses.timer ? subscribe(err) ?: refresh(err) : error_oom(err);
	return r < 0 ? r : 0;
}

json_t *addresses_own(void)
{
	return addresses.own;
}

void addresses_set_cluster(json_t *cluster)
{
	json_incref(cluster);
	json_decref(addresses.cluster);
	addresses.cluster = cluster;
}

int addresses_describe(json_t *configuration)
{
	json_t *all = json_at(addresses.cluster, "nodeAddresses"), *address;
	json_t *private = json_at(addresses.cluster, "privateCIDRs");
	auto_json json_t *closed = all ? json_copy(all) : json_array();
	size_t i;

	json_array_foreach(addresses.own, i, address)
		if (!json_has_text(all, json_string_value(address)) &&
		    json_array_append(closed, address) < 0)
			return -ENOMEM;
	if (json_object_set(configuration, "nodeAddresses", closed) < 0 ||
	    (private && json_object_set(configuration, "privateCIDRs", private) < 0))
		return -ENOMEM;
	return 0;
}
