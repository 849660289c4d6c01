#include "shim/inbound_tcp.h"

#include "lib/bridge.h"
#include "lib/clock.h"
#include "lib/inet.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "shim/inbound_dial.h"
#include "shim/inbound_screen.h"
#include "shim/inbound_sighting.h"

#include <netinet/tcp.h>
#include <utlist.h>

/*
 * The last eighth of the connections is for addresses that have few, so that one client's flood
 * shuts out neither kubelet's probes nor kubectl.
 */
#define RESERVED_PART 8
#define FEW_CONNECTIONS 16
#define PAUSE_MS 100
#define WAKE_WAIT_MS (60 * 1000)
/* A server's own keep-alives end at the relay, which must so find the vanished clients itself. */
#define KEEPALIVE_IDLE_S 60
#define KEEPALIVE_INTERVAL_S 15

struct connection {
	struct inbound_tcp *tcp;
	uint32_t client_address;
	uint16_t port;
	enum dial_address target;
	int client;		 /* unless the screen or the bridge has it */
	struct buf said;	 /* to the screen */
	inbound_greet_fn *greet; /* until it has been called, if the client came by a line */
	struct sighting sighting;
	bool sighted;
	/* It has one of these at a time, in this order. The first two only if the guest is away. */
	struct screen *screen;
	struct timer *waiting;
	struct dial *dial;
	struct bridge *bridge;
	struct connection *prev, *next;
};

struct inbound_tcp {
	struct inbound_site *site;
	struct paced listener;
	struct timer *pause;
	struct connection *connections;
	unsigned n_connections, n_forwards;
	bool has_warned;
};

DEFINE_CLEANUP(struct inbound_tcp *, inbound_tcp_free)

static void tell_observer(const struct inbound_site *site)
{
	if (site->observer)
		site->observer(site->observer_ctx);
}

static void greet_client(struct connection *connection, int result)
{
	inbound_greet_fn *greet = take_ptr(&connection->greet);
	struct error why;

	if (!greet)
		return;
	if (result == -ECONNREFUSED)
		error_msg(&why, result, "nothing listens on port %u", connection->port);
	else if (result == -EAGAIN)
		error_msg(&why, result, "the sandbox has as many connections as it may");
	else if (result < 0)
		error_set(&why, result, "connect to port %u", connection->port);
	greet(connection->client, result < 0 ? &why : NULL);
}

static void connection_free(void *ctx)
{
	struct connection *connection = ctx;
	struct inbound_tcp *tcp = connection->tcp;

	greet_client(connection, -EHOSTDOWN);
	DL_DELETE(tcp->connections, connection);
	tcp->n_connections--;
	tcp->n_forwards -= connection->target == DIAL_LOOPBACK;
	screen_free(connection->screen);
	timer_free(connection->waiting);
	dial_free(connection->dial);
	bridge_free(connection->bridge);
	inet_reset(connection->client);
	buf_done(&connection->said);
	sighting_done(&connection->sighting);
	free(connection);
	tell_observer(tcp->site);
}

static void connection_end(void *ctx)
{
	struct connection *connection = ctx;
	struct inbound_site *site = connection->tcp->site;

	if (!connection->sighted ||
	    !sighting_conclude(&connection->sighting, &site->probes, connection->port))
		site->uses++;
	connection_free(connection);
}

static void on_passed(void *ctx, bool from_client, struct span bytes)
{
	struct connection *connection = ctx;

	sighting_hear(&connection->sighting, from_client, bytes, clock_monotonic_ms());
}

static void start_sighting(struct connection *connection)
{
	const struct inbound_site *site = connection->tcp->site;

	if (!site->may_sleep ||
	    !probes_expect(&site->probes, connection->client_address, connection->port))
		return;
	connection->sighted = true;
	connection->sighting.began_ms = clock_monotonic_ms();
	if (connection->said.len > 0)
		on_passed(connection, true, buf_span(&connection->said));
	bridge_observe(connection->bridge, on_passed);
}

static void on_dialled(void *ctx, int server)
{
	struct connection *connection = ctx;
	struct span said = buf_span(&connection->said);

	dial_free(take_ptr(&connection->dial));
	greet_client(connection, server);
	/* The screen reads less than a new socket's buffer holds. */
	if (server >= 0 && said.len > 0 &&
	    send(server, said.ptr, said.len, MSG_NOSIGNAL) != (ssize_t)said.len)
		inet_reset(take_fd(&server));
	if (server >= 0)
		connection->bridge =
			bridge_new(connection->tcp->site->pacer, take_fd(&connection->client),
				   server, connection_end, connection);
	if (!connection->bridge) {
		connection_end(connection);
		return;
	}
	start_sighting(connection);
	buf_done(&connection->said);
}

static void relay(struct connection *connection)
{
	const struct inbound_site *site = connection->tcp->site;

	timer_free(take_ptr(&connection->waiting));
	if (!site->dormant) {
		if (dial_start(site, connection->target, connection->port, on_dialled, connection,
			       &connection->dial) < 0)
			connection_end(connection);
		return;
	}
	connection->waiting = timer_new(connection_end, connection);
	if (!connection->waiting) {
		connection_end(connection);
		return;
	}
	timer_start(connection->waiting, WAKE_WAIT_MS);
	timer_start(site->alarm, 0);
}

static void on_screened(void *ctx, int client, struct buf *said)
{
	struct connection *connection = ctx;

	connection->client = client;
	connection->said = *said;
	*said = (struct buf){ 0 };
	screen_free(take_ptr(&connection->screen));
	if (client < 0)
		connection_free(connection);
	else
		relay(connection);
}

static void receive(struct connection *connection)
{
	struct inbound_site *site = connection->tcp->site;

	if (!site->dormant ||
	    !probes_expect(&site->probes, connection->client_address, connection->port)) {
		relay(connection);
		return;
	}
	connection->screen = screen_new(site, take_fd(&connection->client), connection->port,
					on_screened, connection);
	if (!connection->screen)
		connection_free(connection);
}

static bool is_allowed(const struct connection *connection)
{
	return connection->target == DIAL_LOOPBACK ||
	       inbound_allows(connection->tcp->site, INBOUND_TCP, connection->client_address,
			      connection->port);
}

/* The newcomer is already counted. */
static bool has_room(const struct connection *newcomer)
{
	const struct inbound_tcp *tcp = newcomer->tcp;
	const struct inbound_limits *limits = &tcp->site->limits;
	const struct connection *each;
	unsigned own = 0;

	if (tcp->n_connections > limits->connections || tcp->n_forwards > limits->forwards)
		return false;
	if (tcp->n_connections <= limits->connections - limits->connections / RESERVED_PART)
		return true;
	DL_FOREACH(tcp->connections, each)
		own += each->client_address == newcomer->client_address;
	return own <= FEW_CONNECTIONS;
}

static bool admit(struct connection *connection, uint32_t dialled_address)
{
	struct inbound_tcp *tcp = connection->tcp;

	/* Steering has checked both, but a plan may have changed, or the listener been dialled. */
	if (!is_allowed(connection) ||
	    (connection->target == DIAL_POD_IP && dialled_address != tcp->site->network->pod_ip))
		return false;
	if (has_room(connection))
		return true;
	if (!tcp->has_warned)
		log_warning("resetting new inbound connections: the pod has %u, of which %u are "
			    "port-forwards (said only once)",
			    tcp->n_connections, tcp->n_forwards);
	tcp->has_warned = true;
	return false;
}

static void connection_start(struct inbound_tcp *tcp, int client, uint32_t client_address,
			     struct endpoint dialled, inbound_greet_fn *greet)
{
	struct connection *connection = malloc(sizeof(*connection));
	bool forward = inet_is_loopback(dialled.address) && inet_is_loopback(client_address);

	if (!connection) {
		inet_reset(client);
		return;
	}
	*connection = (struct connection){ .tcp = tcp,
					   .client_address = client_address,
					   .port = dialled.port,
					   .target = forward ? DIAL_LOOPBACK : DIAL_POD_IP,
					   .client = client,
					   .greet = greet };
	DL_APPEND(tcp->connections, connection);
	tcp->n_connections++;
	tcp->n_forwards += forward;
	tell_observer(tcp->site);
	if (admit(connection, dialled.address)) {
		/* The gateway's lines are greeted, and the node has recorded those. */
		if (forward && !greet && tcp->site->forwarded)
			tcp->site->forwarded(tcp->site->forwarded_ctx, dialled.port);
		receive(connection);
		return;
	}
	greet_client(connection, -EAGAIN);
	connection_free(connection);
}

void inbound_tcp_forward(struct inbound_tcp *tcp, int client, uint16_t port,
			 inbound_greet_fn *greet)
{
	connection_start(tcp, client, INADDR_LOOPBACK, (struct endpoint){ INADDR_LOOPBACK, port },
			 greet);
}

static void on_client(void *ctx, UNUSED uint32_t events)
{
	struct inbound_tcp *tcp = ctx;
	struct endpoint peer;
	int fd = inet_accept(tcp->listener.fd, &peer);

	if (fd >= 0) {
		connection_start(tcp, fd, peer.address, inet_local(fd), NULL);
	} else if (fd != -EAGAIN && fd != -ECONNABORTED) {
		paced_set(&tcp->listener, 0);
		timer_start(tcp->pause, PAUSE_MS);
	}
}

static void resume(void *ctx)
{
	struct inbound_tcp *tcp = ctx;

	paced_set(&tcp->listener, EPOLLIN);
}

/* Its own address is of no use to anyone. Accepted connections inherit its options. */
static int open_listener(struct inbound_tcp *tcp)
{
	auto_close int fd = inbound_pod_socket(tcp->site, SOCK_STREAM);
	int r = fd;

	if (fd < 0 || (r = inet_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1)) < 0 ||
	    (r = inet_option(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S)) < 0 ||
	    (r = inet_option(fd, SOL_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S)) < 0 ||
	    (r = inet_option(fd, SOL_IP, IP_FREEBIND, 1)) < 0 ||
	    (r = inet_bind(fd, (struct endpoint){ INADDR_LOOPBACK, 0 })) < 0)
		return r;
	if (listen(fd, tcp->site->limits.connections) < 0)
		return negative_errno(errno);
	return paced_open(&tcp->listener, tcp->site->pacer, take_fd(&fd), EPOLLIN, on_client, tcp);
}

int inbound_tcp_new(struct inbound_site *site, struct inbound_tcp **ret, struct error *err)
{
	auto_with(inbound_tcp_free) struct inbound_tcp *tcp = malloc(sizeof(*tcp));
	int r;

	if (!tcp)
		return error_oom(err);
	*tcp = (struct inbound_tcp){ .site = site, .pause = timer_new(resume, tcp) };
	r = tcp->pause ? open_listener(tcp) : -ENOMEM;
	if (r < 0)
		return error_set(err, r, "listen for TCP");
	*ret = take_ptr(&tcp);
	return 0;
}

void inbound_tcp_free(struct inbound_tcp *tcp)
{
	if (!tcp)
		return;
	while (tcp->connections)
		connection_free(tcp->connections);
	paced_close(&tcp->listener);
	timer_free(tcp->pause);
	free(tcp);
}

int inbound_tcp_socket(const struct inbound_tcp *tcp)
{
	return tcp->listener.fd;
}

unsigned inbound_tcp_count(const struct inbound_tcp *tcp)
{
	return tcp->n_connections;
}

void inbound_tcp_release(struct inbound_tcp *tcp)
{
	struct connection *connection, *next;

	DL_FOREACH_SAFE(tcp->connections, connection, next) {
		if (connection->waiting)
			relay(connection);
	}
}

void inbound_tcp_review(struct inbound_tcp *tcp)
{
	struct connection *connection, *next;

	DL_FOREACH_SAFE(tcp->connections, connection, next) {
		if (!is_allowed(connection))
			connection_free(connection);
	}
}
