#include "node/dial.h"

#include "lib/loop.h"
#include "lib/text.h"

#include <ares.h>
#include <netinet/tcp.h>

#define QUERY_TIMEOUT_MS 1000
#define TICK_MS 250
#define MAX_SOCKETS 8

struct resolver_socket {
	struct dial *dial;
	int fd;
	struct watch *watch; /* NULL in a free slot */
};

struct dial {
	ares_channel resolver;
	struct resolver_socket sockets[MAX_SOCKETS];
	struct timer *tick;
	bool done;
	int fd;
	struct error failure;
	dial_fn *fn;
	void *ctx;
};

static void on_ready(void *ctx, unsigned events)
{
	struct resolver_socket *slot = ctx;

	ares_process_fd(slot->dial->resolver, events & WATCH_READ ? slot->fd : ARES_SOCKET_BAD,
			events & WATCH_WRITE ? slot->fd : ARES_SOCKET_BAD);
}

/* A socket that finds no slot is not watched, and its query times out. */
static void on_socket_state(void *ctx, ares_socket_t fd, int readable, int writable)
{
	struct resolver_socket *slot = NULL;
	struct dial *dial = ctx;

	for (size_t i = 0; i < MAX_SOCKETS; i++)
		if (dial->sockets[i].watch ? dial->sockets[i].fd == fd : !slot)
			slot = &dial->sockets[i];
	if (!slot)
		return;
	if (!readable && !writable) {
		watch_free(take_ptr(&slot->watch));
		return;
	}
	if (!slot->watch)
		*slot = (struct resolver_socket){ dial, fd, watch_new(fd, on_ready, slot) };
	if (slot->watch)
		watch_set(slot->watch, (readable ? WATCH_READ : 0) | (writable ? WATCH_WRITE : 0));
}

static int start_connecting(const struct ares_addrinfo_node *address, struct error *err)
{
	auto_close int fd =
		socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
		return error_set(err, errno, "connect");
	return take_fd(&fd);
}

/* The result waits for the timer, because c-ares cannot be destroyed from its own callback. */
static void on_resolved(void *ctx, int status, UNUSED int timeouts, struct ares_addrinfo *answer)
{
	struct dial *dial = ctx;

	error_msg(&dial->failure, EHOSTUNREACH, "resolve the name: %s", ares_strerror(status));
	for (struct ares_addrinfo_node *address = answer ? answer->nodes : NULL;
	     address && dial->fd < 0; address = address->ai_next)
		dial->fd = start_connecting(address, &dial->failure);
	if (answer)
		ares_freeaddrinfo(answer);
	dial->done = true;
	timer_start(dial->tick, 0);
}

static void on_tick(void *ctx)
{
	struct dial *dial = ctx;
	struct error failure = dial->failure;
	int fd;

	if (!dial->done) {
		timer_start(dial->tick, TICK_MS);
		ares_process_fd(dial->resolver, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
		return;
	}
	fd = take_fd(&dial->fd);
	dial->fn(dial->ctx, fd, fd < 0 ? &failure : NULL);
}

DEFINE_CLEANUP(struct dial *, dial_free)

int dial_start(const char *host, unsigned port, dial_fn *fn, void *ctx, struct dial **ret,
	       struct error *err)
{
	auto_with(dial_free) struct dial *dial = malloc(sizeof(*dial));
	struct ares_options options = { .timeout = QUERY_TIMEOUT_MS,
					.tries = 2,
					.sock_state_cb = on_socket_state,
					.sock_state_cb_data = dial };
	struct ares_addrinfo_hints hints = { .ai_socktype = SOCK_STREAM,
					     .ai_flags = ARES_AI_NUMERICSERV };
	char service[16];
	int status;

	if (!dial)
		return error_oom(err);
	*dial = (struct dial){ .tick = timer_new(on_tick, dial), .fd = -1, .fn = fn, .ctx = ctx };
	if (!dial->tick)
		return error_oom(err);
	status = ares_init_options(&dial->resolver, &options,
				   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
	if (status != ARES_SUCCESS)
		return error_msg(err, EIO, "set up DNS: %s", ares_strerror(status));
	timer_start(dial->tick, TICK_MS);
	text_print(service, sizeof(service), "%u", port);
	ares_getaddrinfo(dial->resolver, host, service, &hints, on_resolved, dial);
	*ret = take_ptr(&dial);
	return 0;
}

void dial_free(struct dial *dial)
{
	if (!dial)
		return;
	if (dial->resolver)
		ares_destroy(dial->resolver);
	timer_free(dial->tick);
	close_fd(&dial->fd);
	free(dial);
}
