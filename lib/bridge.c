/*
 * A bridge holds no data. It peeks at what one socket has, offers that to the other, and consumes
 * only what was taken. So a connection costs its sockets' buffers and nothing more, where splice()
 * would need two pipes, and a slow reader slows the writer by TCP's own means.
 *
 * The end of a stream is passed on as a half-close. A reset is passed on too, but after the bytes
 * that came before it, which are often the message that explains it.
 */
#include "lib/bridge.h"

#include "lib/inet.h"
#include "lib/loop.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#define CHUNK_SIZE (64 * 1024)
/* Nothing announces an empty send queue, so it is looked at, in doubling intervals. */
#define FIRST_LOOK_MS 5
#define MAX_LOOK_MS 2560
/* How long a peer has to take the last bytes. */
#define AFTER_RESET_MS (10 * 1000)
#define AFTER_END_MS (300 * 1000)

struct side {
	struct bridge *bridge;
	struct paced socket;
	bool full;	/* it takes no more for now */
	bool broken;	/* it takes no more, ever, but may still have bytes to read */
	bool cut_short; /* its stream stops without a proper end */
	bool drained;	/* all of its stream has been passed on */
};

struct bridge {
	struct side sides[2];
	struct timer *look;
	unsigned look_ms, waited_ms; /* 0 until it is ending */
	bridge_done_fn *done;
	bridge_observer_fn *observer;
	void *ctx;
};

static struct side *opposite(const struct side *side)
{
	return &side->bridge->sides[side == side->bridge->sides];
}

static bool can_pass(const struct side *from, const struct side *to)
{
	return !from->drained && !to->full && !to->broken;
}

static void show(const struct side *from, struct span bytes)
{
	const struct bridge *bridge = from->bridge;

	if (bridge->observer)
		bridge->observer(bridge->ctx, from == bridge->sides, bytes);
}

static void pass(struct side *from, struct side *to)
{
	static uint8_t chunk[CHUNK_SIZE];
	ssize_t len, sent;

	if (!can_pass(from, to))
		return;
	len = recv(from->socket.fd, chunk, sizeof(chunk), MSG_PEEK);
	if (len < 0 && errno == EAGAIN && !from->broken)
		return;
	if (len <= 0) {
		from->drained = true;
		show(from, SPAN(chunk, 0));
		if (len < 0)
			from->broken = from->cut_short = true;
		if (!from->cut_short)
			shutdown(to->socket.fd, SHUT_WR);
		return;
	}

	sent = send(to->socket.fd, chunk, len, MSG_NOSIGNAL);
	to->full = sent < len;
	if (sent > 0) {
		show(from, SPAN(chunk, sent));
		recv(from->socket.fd, chunk, sent, MSG_TRUNC);
	} else if (errno != EAGAIN) {
		/* This has used up the error. It is EPIPE if the peer had ended its stream first.
		 */
		to->broken = true;
		to->cut_short |= errno != EPIPE;
	}
}

/* Whether the peer has acknowledged all that the opposite side will ever say. */
static bool has_heard_all(const struct side *side)
{
	int queued = 0;

	return side->broken || (opposite(side)->drained &&
				(ioctl(side->socket.fd, SIOCOUTQ, &queued) < 0 || queued == 0));
}

static bool is_broken(const struct bridge *bridge)
{
	return bridge->sides[0].broken || bridge->sides[1].broken;
}

static bool is_ending(const struct bridge *bridge)
{
	return is_broken(bridge) || (bridge->sides[0].drained && bridge->sides[1].drained);
}

/* Closing any sooner would leave full buffers to the kernel, where no owner's limit counts them. */
static bool is_over(const struct bridge *bridge)
{
	return is_ending(bridge) && has_heard_all(&bridge->sides[0]) &&
	       has_heard_all(&bridge->sides[1]);
}

static void on_look(void *ctx)
{
	struct bridge *bridge = ctx;

	bridge->waited_ms += bridge->look_ms;
	if (!is_over(bridge) &&
	    bridge->waited_ms >= (is_broken(bridge) ? AFTER_RESET_MS : AFTER_END_MS))
		bridge->sides[0].broken = bridge->sides[1].broken = true;
	if (is_over(bridge)) {
		bridge->done(bridge->ctx);
		return;
	}
	bridge->look_ms = MIN(2 * bridge->look_ms, MAX_LOOK_MS);
	timer_start(bridge->look, bridge->look_ms);
}

static void await(struct side *side)
{
	paced_set(&side->socket, (can_pass(side, opposite(side)) ? EPOLLIN : 0) |
					 (side->full && !side->broken ? EPOLLOUT : 0));
}

static void on_ready(void *ctx, uint32_t events)
{
	struct side *side = ctx, *other = opposite(side);
	struct bridge *bridge = side->bridge;

	/* A hang-up before our own half-close is a unix peer's close, which no probe would find. */
	if (events & EPOLLERR || (events & EPOLLHUP && !other->drained))
		side->broken = true;
	if (events & EPOLLOUT) {
		side->full = false;
		pass(other, side);
	}
	if (events & ~EPOLLOUT)
		pass(side, other);

	if (is_over(bridge)) {
		bridge->done(bridge->ctx);
		return;
	}
	await(side);
	await(other);
	if (is_ending(bridge) && !bridge->look_ms)
		timer_start(bridge->look, bridge->look_ms = FIRST_LOOK_MS);
}

static int open_side(struct bridge *bridge, struct side *side, struct pacer *pacer, int fd)
{
	/* The writer has done any waiting that it wanted. Urgent bytes pass as ordinary ones. */
	inet_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	inet_option(fd, SOL_SOCKET, SO_OOBINLINE, 1);
	side->bridge = bridge;
	return paced_open(&side->socket, pacer, fd, EPOLLIN, on_ready, side);
}

struct bridge *bridge_new(struct pacer *pacer, int a, int b, bridge_done_fn *done, void *ctx)
{
	struct bridge *bridge = malloc(sizeof(*bridge));
	bool failed;

	if (!bridge) {
		inet_reset(a);
		inet_reset(b);
		return NULL;
	}
	*bridge = (struct bridge){ .look = timer_new(on_look, bridge), .done = done, .ctx = ctx };
	failed = open_side(bridge, &bridge->sides[0], pacer, a) < 0;
	failed |= open_side(bridge, &bridge->sides[1], pacer, b) < 0;
	if (failed || !bridge->look) {
		bridge_free(bridge);
		return NULL;
	}
	return bridge;
}

void bridge_observe(struct bridge *bridge, bridge_observer_fn *fn)
{
	bridge->observer = fn;
}

void bridge_free(struct bridge *bridge)
{
	if (!bridge)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(bridge->sides); i++) {
		struct side *side = &bridge->sides[i], *other = opposite(side);

		if (other->drained && !other->broken)
			paced_close(&side->socket);
		else
			inet_reset(paced_take(&side->socket));
	}
	timer_free(bridge->look);
	free(bridge);
}
