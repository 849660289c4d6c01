#include "lib/listener.h"

#include "lib/loop.h"
#include "lib/text.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define PAUSE_MS 100

struct listener {
	int fd;
	struct watch *watch;
	struct timer *pause;
	listener_fn *fn;
	void *ctx;
};

static void on_ready(void *ctx, UNUSED unsigned events)
{
	struct listener *listener = ctx;
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		listener->fn(listener->ctx, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		watch_set(listener->watch, 0);
		timer_start(listener->pause, PAUSE_MS);
	}
}

static void resume(void *ctx)
{
	struct listener *listener = ctx;

	watch_set(listener->watch, WATCH_READ);
}

struct listener *listener_new(int fd, listener_fn *fn, void *ctx)
{
	struct listener *listener = malloc(sizeof(*listener));

	if (!listener) {
		close(fd);
		return NULL;
	}
	*listener = (struct listener){ .fd = fd,
				       .watch = watch_new(fd, on_ready, listener),
				       .pause = timer_new(resume, listener),
				       .fn = fn,
				       .ctx = ctx };
	if (!listener->watch || !listener->pause) {
		listener_free(listener);
		return NULL;
	}
	resume(listener);
	return listener;
}

void listener_free(struct listener *listener)
{
	if (!listener)
		return;
	watch_free(listener->watch);
	timer_free(listener->pause);
	close(listener->fd);
	free(listener);
}

static int unix_socket(const char *path, struct sockaddr_un *address, struct error *err)
{
	int fd;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (text_print(address->sun_path, sizeof(address->sun_path), "%s", path) < 0)
		return error_set(err, ENAMETOOLONG, "socket %s", path);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	return fd < 0 ? error_set(err, errno, "create a socket for %s", path) : fd;
}

int unix_listen(const char *path, int *ret_fd, struct error *err)
{
	struct sockaddr_un address;
	auto_close int fd = unix_socket(path, &address, err);

	if (fd < 0)
		return fd;
	unlink(path);
	/* The file takes its mode from the socket, so it is never open to others. */
	if (fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return error_set(err, errno, "listen on %s", path);
	*ret_fd = take_fd(&fd);
	return 0;
}

int unix_connect(const char *path, int *ret_fd, struct error *err)
{
	struct sockaddr_un address;
	auto_close int fd = unix_socket(path, &address, err);

	if (fd < 0)
		return fd;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return error_set(err, errno, "connect to %s", path);
	*ret_fd = take_fd(&fd);
	return 0;
}
