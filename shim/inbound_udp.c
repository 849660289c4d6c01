/*
 * A flow has two sockets. The outer is bound to the port that the client addressed and connected to
 * the client, so it has a queue of its own and can reach nobody else. The inner stands for that
 * client in the guest. It is not connected, because a server that is bound to the wildcard answers
 * from the guest's fixed address and not from the pod's.
 *
 * A flow is a way out, so the guest has no say in it: only a client begins one, or prolongs it.
 */
#include "shim/inbound_udp.h"

#include "lib/clock.h"
#include "lib/datapath.h"
#include "lib/guest.h"
#include "lib/inet.h"
#include "lib/loop.h"
#include "lib/steered.h"

#include <utlist.h>

/* Of all flows together, while the guest is away. */
#define MAX_HELD (256 * 1024)
#define LENGTH_SIZE 2

struct flow {
	struct inbound_udp *udp;
	struct endpoint client;
	uint16_t port;
	struct paced outer, inner;
	int64_t heard_ms; /* from the client */
	struct buf held;  /* each datagram after its length */
	struct flow *prev, *next;
};

struct inbound_udp {
	struct inbound_site *site;
	struct paced intake;
	struct flow *flows; /* the one that has been silent for longest is first */
	unsigned n_flows;
	size_t n_held;
	struct timer *expiry;
};

DEFINE_CLEANUP(struct inbound_udp *, inbound_udp_free)

static uint8_t datagram[UINT16_MAX];

static void flow_free(struct flow *flow)
{
	DL_DELETE(flow->udp->flows, flow);
	flow->udp->n_flows--;
	flow->udp->n_held -= flow->held.len;
	buf_done(&flow->held);
	paced_close(&flow->outer);
	paced_close(&flow->inner);
	free(flow);
}

static void expire(void *ctx)
{
	struct inbound_udp *udp = ctx;
	int64_t horizon = clock_monotonic_ms() - udp->site->limits.flow_idle_ms;

	while (udp->flows && udp->flows->heard_ms <= horizon)
		flow_free(udp->flows);
	if (udp->flows)
		timer_start(udp->expiry, udp->flows->heard_ms - horizon);
}

static void deliver(const struct flow *flow, struct span bytes)
{
	struct sockaddr_in server =
		endpoint_to((struct endpoint){ flow->udp->site->network->pod_ip, flow->port });

	sendto(flow->inner.fd, bytes.ptr, bytes.len, 0, (struct sockaddr *)&server, sizeof(server));
}

static void hold(struct flow *flow, struct span bytes)
{
	struct inbound_udp *udp = flow->udp;
	size_t size = LENGTH_SIZE + bytes.len;

	timer_start(udp->site->alarm, 0);
	if (udp->n_held + size > MAX_HELD || !buf_reserve(&flow->held, size))
		return;
	buf_append_be(&flow->held, LENGTH_SIZE, bytes.len);
	buf_append(&flow->held, bytes);
	udp->n_held += size;
}

/* In both directions, a datagram that finds no room is lost, as it may be anywhere. */
static void pass_in(struct flow *flow, size_t len)
{
	struct inbound_udp *udp = flow->udp;

	udp->site->uses++;
	flow->heard_ms = clock_monotonic_ms();
	DL_DELETE(udp->flows, flow);
	DL_APPEND(udp->flows, flow);
	if (!timer_running(udp->expiry))
		timer_start(udp->expiry, udp->site->limits.flow_idle_ms);
	if (udp->site->dormant)
		hold(flow, SPAN(datagram, len));
	else
		deliver(flow, SPAN(datagram, len));
}

static void on_request(void *ctx, UNUSED uint32_t events)
{
	struct flow *flow = ctx;
	ssize_t len = recv(flow->outer.fd, datagram, sizeof(datagram), 0);

	if (len >= 0)
		pass_in(flow, len);
	else if (errno == ECONNREFUSED)
		flow_free(flow);
}

static void on_reply(void *ctx, UNUSED uint32_t events)
{
	struct flow *flow = ctx;
	struct sockaddr_in server = { 0 };
	ssize_t len = recvfrom(flow->inner.fd, datagram, sizeof(datagram), 0,
			       (struct sockaddr *)&server, &(socklen_t){ sizeof(server) });

	if (len >= 0 && endpoint_from(&server).port == flow->port &&
	    send(flow->outer.fd, datagram, len, 0) < 0 && errno == ECONNREFUSED)
		flow_free(flow);
}

static int open_outer(struct flow *flow)
{
	const struct inbound_site *site = flow->udp->site;
	auto_close int fd = inbound_pod_socket(site, SOCK_DGRAM);
	int r = fd;

	if (fd < 0 || (r = inet_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) < 0 ||
	    (r = inet_bind(fd, (struct endpoint){ site->network->pod_ip, flow->port })) < 0 ||
	    (r = inet_connect(fd, flow->client)) < 0)
		return r;
	return paced_open(&flow->outer, site->pacer, take_fd(&fd), EPOLLIN, on_request, flow);
}

/* The filter on the tap knows a flow's socket by its being bound to the gateway's address. */
static int open_inner(struct flow *flow)
{
	const struct inbound_site *site = flow->udp->site;
	auto_close int fd = inbound_tap_socket(site, SOCK_DGRAM);
	int r = fd < 0 ? fd : inet_bind(fd, (struct endpoint){ GATEWAY_ADDRESS_HOST_ORDER, 0 });

	if (r < 0)
		return r;
	return paced_open(&flow->inner, site->pacer, take_fd(&fd), EPOLLIN, on_reply, flow);
}

static struct flow *flow_new(struct inbound_udp *udp, struct endpoint client, uint16_t port)
{
	struct flow *flow = malloc(sizeof(*flow));

	if (!flow)
		return NULL;
	if (udp->flows && udp->n_flows >= udp->site->limits.flows)
		flow_free(udp->flows);
	*flow = (struct flow){ .udp = udp, .client = client, .port = port };
	DL_APPEND(udp->flows, flow);
	udp->n_flows++;
	if (open_outer(flow) < 0 || open_inner(flow) < 0) {
		flow_free(flow);
		return NULL;
	}
	return flow;
}

/* Only datagrams that came before their flow's socket existed need this. */
static struct flow *flow_find(const struct inbound_udp *udp, struct endpoint client, uint16_t port)
{
	struct flow *flow;

	DL_FOREACH(udp->flows, flow)
		if (flow->client.port == client.port && flow->client.address == client.address &&
		    flow->port == port)
			break;
	return flow;
}

/*
 * What comes from port 53 is an answer that the proxy has stopped waiting for. A flow would let a
 * guest that can provoke one talk to the cluster's DNS unchecked. A forged source must not aim the
 * guest at a metadata service either, or the relay at itself.
 */
static bool can_be_client(const struct inbound_site *site, struct endpoint peer)
{
	return peer.port != 0 && peer.port != DATAPATH_DNS_PORT &&
	       !datapath_is_closed(peer.address) && peer.address != site->network->pod_ip;
}

static void on_newcomer(void *ctx, UNUSED uint32_t events)
{
	struct inbound_udp *udp = ctx;
	struct endpoint peer = { 0 }, local = { 0 };
	ssize_t len = steered_receive(udp->intake.fd, datagram, sizeof(datagram), &peer, &local);
	struct flow *flow;

	if (len < 0 || local.address != udp->site->network->pod_ip ||
	    !inbound_allows(udp->site, INBOUND_UDP, peer.address, local.port) ||
	    !can_be_client(udp->site, peer))
		return;
	flow = flow_find(udp, peer, local.port) ?: flow_new(udp, peer, local.port);
	if (flow)
		pass_in(flow, len);
}

static int open_intake(struct inbound_udp *udp)
{
	auto_close int fd = inbound_pod_socket(udp->site, SOCK_DGRAM);
	int r = fd;

	if (fd < 0 || (r = inet_option(fd, SOL_IP, IP_RECVORIGDSTADDR, 1)) < 0 ||
	    (r = inet_option(fd, SOL_IP, IP_FREEBIND, 1)) < 0 ||
	    (r = inet_bind(fd, (struct endpoint){ INADDR_LOOPBACK, 0 })) < 0)
		return r;
	return paced_open(&udp->intake, udp->site->pacer, take_fd(&fd), EPOLLIN, on_newcomer, udp);
}

int inbound_udp_new(struct inbound_site *site, struct inbound_udp **ret, struct error *err)
{
	auto_with(inbound_udp_free) struct inbound_udp *udp = malloc(sizeof(*udp));
	int r;

	if (!udp)
		return error_oom(err);
	*udp = (struct inbound_udp){ .site = site, .expiry = timer_new(expire, udp) };
	r = udp->expiry ? open_intake(udp) : -ENOMEM;
	if (r < 0)
		return error_set(err, r, "listen for UDP");
	*ret = take_ptr(&udp);
	return 0;
}

void inbound_udp_free(struct inbound_udp *udp)
{
	if (!udp)
		return;
	while (udp->flows)
		flow_free(udp->flows);
	paced_close(&udp->intake);
	timer_free(udp->expiry);
	free(udp);
}

int inbound_udp_socket(const struct inbound_udp *udp)
{
	return udp->intake.fd;
}

void inbound_udp_release(struct inbound_udp *udp)
{
	struct flow *flow;

	DL_FOREACH(udp->flows, flow) {
		struct span rest = buf_span(&flow->held), bytes;
		uint32_t len;

		while (span_take_be(&rest, LENGTH_SIZE, &len) && span_take(&rest, len, &bytes))
			deliver(flow, bytes);
		buf_done(&flow->held);
	}
	udp->n_held = 0;
}

void inbound_udp_review(struct inbound_udp *udp)
{
	struct flow *flow, *next;

	DL_FOREACH_SAFE(udp->flows, flow, next) {
		if (!inbound_allows(udp->site, INBOUND_UDP, flow->client.address, flow->port))
			flow_free(flow);
	}
}
