#include "controller/port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

int port_listen(unsigned port, int *ret_fd, struct error *err)
{
	const struct sockaddr_in6 any6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	const struct sockaddr_in any4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	const struct sockaddr *address = (const struct sockaddr *)&any6;
	socklen_t len = sizeof(any6);
	auto_close int fd = socket(AF_INET6, TYPE, 0);
	const int on = 1, off = 0;

	if (port == 0 || port > UINT16_MAX)
		return error_msg(err, EINVAL, "%u is not a port", port);
	if (fd >= 0) {
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	} else {
		fd = socket(AF_INET, TYPE, 0);
		address = (const struct sockaddr *)&any4;
		len = sizeof(any4);
	}
	/* Accepted connections inherit TCP_NODELAY. */
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
	    bind(fd, address, len) < 0 || listen(fd, SOMAXCONN) < 0)
		return error_set(err, errno, "listen on port %u", port);
	*ret_fd = take_fd(&fd);
	return 0;
}
