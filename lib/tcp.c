#include "lib/tcp.h"

#include "lib/inet.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#define IDLE_S 30
#define INTERVAL_S 10
#define PROBES 3

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

int tcp_connect(const char *address, unsigned port, int *ret_fd)
{
	union address to = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };
	auto_close int fd = -1;
	struct ip_addr ip;

	if (ip_parse(address, &ip) < 0)
		return -EINVAL;
	if (ip_is_v4(ip))
		to.v4 = endpoint_to((struct endpoint){ ip_to_v4(ip), port });
	else
		memcpy(&to.v6.sin6_addr, ip.bytes, sizeof(ip.bytes));
	fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || (connect(fd, &to.any, sizeof(to)) < 0 && errno != EINPROGRESS))
		return negative_errno(errno);
	inet_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	*ret_fd = take_fd(&fd);
	return 0;
}

void tcp_keep_alive(int fd)
{
	inet_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	inet_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, IDLE_S);
	inet_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, INTERVAL_S);
	inet_option(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES);
}

void tcp_cut_on_close(int fd, bool on)
{
	const struct linger linger = { .l_onoff = on };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

bool tcp_was_cut(int fd)
{
	struct pollfd probe = { .fd = fd };

	return poll(&probe, 1, 0) > 0;
}

void tcp_abandon(int fd)
{
	int unsent = 0;

	if (ioctl(fd, SIOCOUTQNSD, &unsent) < 0 || unsent > 0)
		tcp_cut_on_close(fd, true);
}

void tcp_peer_address(int fd, char out[INET6_ADDRSTRLEN])
{
	union address peer = { .v6 = { 0 } };
	socklen_t len = sizeof(peer);
	struct ip_addr ip;

	*out = '\0';
	if (getpeername(fd, &peer.any, &len) < 0)
		return;
	if (peer.any.sa_family == AF_INET)
		ip = ip_from_v4(endpoint_from(&peer.v4).address);
	else
		memcpy(ip.bytes, &peer.v6.sin6_addr, sizeof(ip.bytes));
	ip_format(out, ip);
}
