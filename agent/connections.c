#include "agent/connections.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/netlink.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>

struct hunt {
	uint32_t old_address;
	struct buf lost; /* of struct inet_diag_req_v2 */
	bool failed;
};

/* Asking the kernel for the list loads two modules, which most restores can be spared. */
static bool had_any = true;

static bool any_established(void)
{
	auto_buf struct buf counters = { 0 };
	const char *line;

	if (fs_read(AT_FDCWD, "/proc/net/snmp", 1 << 16, &counters, NULL) < 0 ||
	    !(line = strstr((char *)counters.data, "\nTcp: 1 ")))
		return true;
	/* CurrEstab is the ninth. */
	for (int i = 0; line && i < 9; i++)
		line = strchr(line + 1, ' ');
	return !line || strncmp(line, " 0 ", 3) != 0;
}

void connections_count(void)
{
	had_any = any_established();
}

/* An IPv6 socket reaches the outside only by a mapped address. */
static uint32_t address_of(uint8_t family, const uint32_t words[4])
{
	if (family == AF_INET)
		return ntohl(words[0]);
	return !words[0] && !words[1] && words[2] == htonl(0xffff) ? ntohl(words[3]) : 0;
}

static void on_socket(void *ctx, struct span body)
{
	struct inet_diag_req_v2 request = { .sdiag_protocol = IPPROTO_TCP };
	struct hunt *hunt = ctx;
	struct inet_diag_msg found;
	uint32_t local, remote;

	if (body.len < sizeof(found))
		return;
	memcpy(&found, body.ptr, sizeof(found));
	local = address_of(found.idiag_family, found.id.idiag_src);
	remote = address_of(found.idiag_family, found.id.idiag_dst);
	if (!remote || !((local == GUEST_ADDRESS_HOST_ORDER && remote != local) ||
			 local == hunt->old_address || remote == hunt->old_address))
		return;
	request.sdiag_family = found.idiag_family;
	request.id = found.id;
	hunt->failed |= buf_append(&hunt->lost, SPAN(&request, sizeof(request))) < 0;
}

int connections_reset(uint32_t old_address, struct error *err)
{
	static const uint8_t families[] = { AF_INET, AF_INET6 };
	struct hunt hunt = { .old_address = old_address };
	auto_close int fd = -1;
	struct span rest, request;
	int r = 0;

	if (!had_any)
		return 0;
	fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	if (fd < 0)
		return error_set(err, errno, "open a socket for diagnostics");
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(families); i++) {
		struct inet_diag_req_v2 all = { .sdiag_family = families[i],
						.sdiag_protocol = IPPROTO_TCP,
						.idiag_states =
							~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT) };

		r = netlink_ask(fd, SOCK_DIAG_BY_FAMILY, SPAN(&all, sizeof(all)), on_socket, &hunt);
	}
	/* One may have ended by itself meanwhile. */
	for (rest = buf_span(&hunt.lost);
	     span_take(&rest, sizeof(struct inet_diag_req_v2), &request);)
		netlink_ask(fd, SOCK_DESTROY, request, NULL, NULL);
	buf_done(&hunt.lost);
	if (r < 0 || hunt.failed)
		return error_set(err, r < 0 ? r : -ENOMEM, "list the guest's connections");
	return 0;
}
