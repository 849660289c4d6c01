#include "lib/fetch/lookup.h"

#include "lib/loop.h"

#include <ares.h>
#include <string.h>
#include <utlist.h>

#define TRY_MS 2000
#define TRIES 2
#define TICK_MS 250

struct port {
	struct fetch_lookup *lookup;
	ares_socket_t fd;
	struct watch *watch;
	struct port *next;
};

struct fetch_lookup {
	ares_channel channel;
	struct port *ports;
	struct timer *timer;
	bool finished;
	int status;
	struct fetch_addresses found;
	fetch_lookup_fn *fn;
	void *ctx;
};

DEFINE_CLEANUP(struct fetch_lookup *, fetch_lookup_free)

static void on_ready(void *ctx, unsigned events)
{
	const struct port *port = ctx;

	ares_process_fd(port->lookup->channel, events & WATCH_READ ? port->fd : ARES_SOCKET_BAD,
			events & WATCH_WRITE ? port->fd : ARES_SOCKET_BAD);
}

/* A socket that is left unwatched only times out. */
static void on_interest(void *ctx, ares_socket_t fd, int readable, int writable)
{
	unsigned events = (readable ? WATCH_READ : 0) | (writable ? WATCH_WRITE : 0);
	struct fetch_lookup *lookup = ctx;
	struct port *port;

	LL_SEARCH_SCALAR(lookup->ports, port, fd, fd);
	if (!port && events && (port = malloc(sizeof(*port)))) {
		*port = (struct port){ lookup, fd, watch_new(fd, on_ready, port), NULL };
		LL_PREPEND(lookup->ports, port);
	}
	if (port && !events) {
		LL_DELETE(lookup->ports, port);
		watch_free(port->watch);
		free(port);
	} else if (port && port->watch) {
		watch_set(port->watch, events);
	}
}

static struct ip_addr address_of(const struct sockaddr *address)
{
	struct ip_addr ip = IP_NONE;

	if (address->sa_family == AF_INET)
		ip = ip_from_v4(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr));
	else if (address->sa_family == AF_INET6)
		memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(ip));
	return ip;
}

/* Only takes notes: a channel cannot be destroyed from inside its own callback. */
static void on_answer(void *ctx, int status, UNUSED int timeouts, struct ares_addrinfo *answer)
{
	struct fetch_lookup *lookup = ctx;
	struct fetch_addresses *found = &lookup->found;

	for (const struct ares_addrinfo_node *node = answer ? answer->nodes : NULL;
	     node && found->len < FETCH_MAX_ADDRESSES; node = node->ai_next)
		found->items[found->len++] = address_of(node->ai_addr);
	if (answer)
		ares_freeaddrinfo(answer);
	lookup->finished = true;
	lookup->status = status == ARES_SUCCESS && found->len == 0 ? ARES_ENODATA : status;
	timer_start(lookup->timer, 0);
}

static void on_timer(void *ctx)
{
	struct fetch_lookup *lookup = ctx;
	struct fetch_addresses found = lookup->found;
	struct error err;

	if (!lookup->finished) {
		timer_start(lookup->timer, TICK_MS);
		ares_process_fd(lookup->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
		return;
	}
	error_msg(&err, EHOSTUNREACH, "resolve its name: %s", ares_strerror(lookup->status));
	lookup->fn(lookup->ctx, &found, lookup->status == ARES_SUCCESS ? NULL : &err);
}

int fetch_lookup_new(const char *name, bool search, fetch_lookup_fn *fn, void *ctx,
		     struct fetch_lookup **ret, struct error *err)
{
	static const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
							  .ai_family = AF_UNSPEC,
							  .ai_socktype = SOCK_STREAM };
	auto_with(fetch_lookup_free) struct fetch_lookup *lookup = calloc(1, sizeof(*lookup));
	struct ares_options options = { .flags = (search ? 0 : ARES_FLAG_NOSEARCH) |
						 ARES_FLAG_NOALIASES,
					.timeout = TRY_MS,
					.tries = TRIES,
					.sock_state_cb = on_interest,
					.sock_state_cb_data = lookup };
	int status;

	if (!lookup || !(lookup->timer = timer_new(on_timer, lookup)))
		return error_oom(err);
	lookup->fn = fn;
	lookup->ctx = ctx;
	status =
		ares_init_options(&lookup->channel, &options,
				  ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
					  (search ? 0 : ARES_OPT_DOMAINS) | ARES_OPT_SOCK_STATE_CB);
	if (status != ARES_SUCCESS)
		return error_msg(err, EIO, "start a resolver: %s", ares_strerror(status));
	timer_start(lookup->timer, TICK_MS);
	ares_getaddrinfo(lookup->channel, name, NULL, &hints, on_answer, lookup);
	*ret = take_ptr(&lookup);
	return 0;
}

void fetch_lookup_free(struct fetch_lookup *lookup)
{
	if (!lookup)
		return;
	if (lookup->channel)
		ares_destroy(lookup->channel);
	timer_free(lookup->timer);
	free(lookup);
}
