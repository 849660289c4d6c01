#include "lib/netns.h"

#include "lib/log.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

static int open_current(int *ret_fd, struct error *err)
{
	int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return error_set(err, errno, "open the current network namespace");
	*ret_fd = fd;
	return 0;
}

/* Carrying on would put every later socket in some pod's network. */
static void go_home(int home)
{
	if (setns(home, CLONE_NEWNET) < 0) {
		log_error("return to our own network namespace: %s", errno_text(errno));
		abort();
	}
}

int netns_run(int netns, netns_fn *fn, void *ctx, struct error *err)
{
	auto_close int home = -1;
	int r = open_current(&home, err);

	if (r < 0)
		return r;
	if (setns(netns, CLONE_NEWNET) < 0)
		return error_set(err, errno, "enter a network namespace");
	r = fn(ctx, err);
	go_home(home);
	return r;
}

int netns_create(int *ret_fd, struct error *err)
{
	auto_close int home = -1;
	int r = open_current(&home, err);

	if (r < 0)
		return r;
	if (unshare(CLONE_NEWNET) < 0)
		return error_set(err, errno, "create a network namespace");
	r = open_current(ret_fd, err);
	go_home(home);
	return r;
}

struct socket_order {
	int domain, type, protocol, fd;
};

static int make_socket(void *ctx, struct error *err)
{
	struct socket_order *order = ctx;

	order->fd =
		socket(order->domain, order->type | SOCK_NONBLOCK | SOCK_CLOEXEC, order->protocol);
	return order->fd < 0 ? error_set(err, errno, "create a socket") : 0;
}

int netns_socket(int netns, int domain, int type, int protocol, int *ret_fd, struct error *err)
{
	struct socket_order order = { domain, type, protocol, -1 };
	int r = netns_run(netns, make_socket, &order, err);

	if (r == 0)
		*ret_fd = order.fd;
	return r;
}
