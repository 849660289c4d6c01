#include "node/ready.h"

#include "lib/listener.h"

static void hang_up(UNUSED void *ctx, int fd)
{
	close(fd);
}

int ready_announce(unsigned port, struct error *err)
{
	static struct listener *listener;
	int fd, r;

	if (listener)
		return 0;
	r = tcp_listen(port, &fd, err);
	if (r < 0)
		return r;
	listener = listener_new(fd, hang_up, NULL);
	return listener ? 0 : error_oom(err);
}
