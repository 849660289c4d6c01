#include "agent/port.h"

#include "agent/uevent.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <poll.h>
#include <stdio.h>

#define PORTS "/sys/class/virtio-ports"
#define RETRY_MS 20

struct port {
	const char *name;
	const struct ttrpc_service *services;
	struct uevent *arrival;
	int fd; /* never closed, since that would discard input */
	struct ttrpc *connection;
	struct timer *retry;
};

static void on_closed(void *ctx, const struct error *why)
{
	struct port *port = ctx;

	log_warning("port %s: %s", port->name, why->message);
	ttrpc_free(take_ptr(&port->connection));
	timer_start(port->retry, RETRY_MS);
}

/* A port shows a hang-up for as long as the host's end is closed, so there is no waiting on it. */
static void connect_port(void *ctx)
{
	struct port *port = ctx;
	struct pollfd state = { .fd = port->fd };
	int fd = poll(&state, 1, 0) == 0 ? fcntl(port->fd, F_DUPFD_CLOEXEC, 0) : -1;

	if (fd >= 0)
		port->connection = ttrpc_serve(fd, port->services, on_closed, port);
	if (!port->connection)
		timer_start(port->retry, RETRY_MS);
}

static int open_by_name(const char *name)
{
	auto_with(closedir) DIR *ports = fs_open_dir(AT_FDCWD, PORTS);
	struct dirent *entry;
	char path[PATH_MAX];

	while (ports && (entry = fs_next(ports))) {
		auto_buf struct buf line = { 0 };

		snprintf(path, sizeof(path), "%s/name", entry->d_name);
		if (fs_read(dirfd(ports), path, NAME_MAX, &line, NULL) < 0 ||
		    !text_equal(text_after((const char *)line.data, name), "\n"))
			continue;
		snprintf(path, sizeof(path), "/dev/%s", entry->d_name);
		return open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	}
	return -1;
}

static void look_for_port(void *ctx)
{
	struct port *port = ctx;

	port->fd = open_by_name(port->name);
	if (port->fd < 0)
		return;
	uevent_free(take_ptr(&port->arrival));
	connect_port(port);
}

int port_serve(const char *name, const struct ttrpc_service *services, struct error *err)
{
	auto_free struct port *port = malloc(sizeof(*port));
	auto_with(timer_free) struct timer *retry = timer_new(connect_port, port);
	int r;

	if (!port || !retry)
		return error_oom(err);
	*port = (struct port){ .name = name, .services = services, .fd = -1 };
	r = uevent_listen(look_for_port, port, &port->arrival, err);
	if (r < 0)
		return r;
	port->retry = take_ptr(&retry);
	look_for_port(take_ptr(&port));
	return 0;
}
