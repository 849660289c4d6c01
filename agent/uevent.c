#include "agent/uevent.h"

#include "lib/loop.h"

#include <linux/netlink.h>
#include <sys/socket.h>

struct uevent {
	int fd;
	struct watch *watch;
	void (*changed)(void *ctx);
	void *ctx;
};

void uevent_free(struct uevent *listener)
{
	if (!listener)
		return;
	watch_free(listener->watch);
	close_fd(&listener->fd);
	free(listener);
}
DEFINE_CLEANUP(struct uevent *, uevent_free)

static void on_readable(void *ctx, UNUSED unsigned events)
{
	struct uevent *listener = ctx;
	char byte;

	while (recv(listener->fd, &byte, 1, 0) >= 0)
		continue;
	listener->changed(listener->ctx);
}

int uevent_listen(void (*changed)(void *ctx), void *ctx, struct uevent **ret, struct error *err)
{
	struct sockaddr_nl kernel = { .nl_family = AF_NETLINK, .nl_groups = 1 };
	auto_with(uevent_free) struct uevent *listener = malloc(sizeof(*listener));

	if (!listener)
		return error_oom(err);
	*listener = (struct uevent){ .changed = changed, .ctx = ctx };
	listener->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
	if (listener->fd < 0 || bind(listener->fd, (struct sockaddr *)&kernel, sizeof(kernel)) < 0)
		return error_set(err, errno, "listen for devices");
	listener->watch = watch_new(listener->fd, on_readable, listener);
	if (!listener->watch)
		return error_oom(err);
	watch_set(listener->watch, WATCH_READ);
	*ret = take_ptr(&listener);
	return 0;
}
