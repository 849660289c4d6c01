/*
 * A gRPC client shows its request only once the server has sent its settings. So the screen sends
 * an empty set, which commits the real server to nothing. If the client then turns out to be no
 * probe, its acknowledgement of that set is cut out of its stream, and neither end can tell.
 */
#include "shim/inbound_screen.h"

#include "lib/inet.h"
#include "lib/loop.h"

#define CHUNK_SIZE 16384
/* Before it must read the greeting, an HTTP/2 client can send its headers and a window of 64 KiB.
 */
#define MAX_SAID (96 * 1024)
#define ACK_WAIT_MS (10 * 1000)
#define CLOSE_WAIT_MS (5 * 1000)

struct screen {
	struct inbound_site *site;
	uint16_t port;
	struct paced client;
	struct buf said;
	struct timer *deadline;
	bool greeted, acknowledged, answered;
	screen_fn *fn;
	void *ctx;
};

static void close_client(struct screen *screen)
{
	timer_stop(screen->deadline);
	paced_close(&screen->client);
	screen->fn(screen->ctx, -1, &screen->said);
}

static void hand_back(struct screen *screen)
{
	struct buf *said = &screen->said;

	if (screen->acknowledged) {
		uint8_t *first = said->data + said->start;

		memmove(first + PROBE_ACK_SIZE, first, probe_find_ack(buf_span(said)));
		buf_consume(said, PROBE_ACK_SIZE);
	}
	timer_stop(screen->deadline);
	screen->fn(screen->ctx, paced_take(&screen->client), said);
}

/* These few bytes always fit. If the client has gone, the next read says so. */
static void say(struct screen *screen, struct span bytes)
{
	send(screen->client.fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
}

/* The client closes first: a reset, for bytes left unread here, could overtake the answer. */
static bool answer(struct screen *screen, const struct probe_request *request)
{
	auto_buf struct buf out = { 0 };

	if (probe_answer(request, &out) < 0 ||
	    !probes_record(&screen->site->probes, screen->port, request, true))
		return false;
	say(screen, buf_span(&out));
	screen->answered = true;
	timer_start(screen->deadline, CLOSE_WAIT_MS);
	return true;
}

/* Returns whether the connection stays with the screen. */
static bool consider(struct screen *screen)
{
	struct span said = buf_span(&screen->said);
	struct probe_request request;
	enum probe_parse verdict = probe_parse_request(said, &request);

	if (request.kind == PROBE_GRPC && verdict != PROBE_NO && !screen->greeted) {
		if (!probes_have(&screen->site->probes, PROBE_GRPC, screen->port))
			return false;
		say(screen, probe_greeting());
		screen->greeted = true;
		timer_start(screen->deadline, ACK_WAIT_MS);
	}
	if (screen->greeted && !screen->acknowledged && probe_find_ack(said)) {
		screen->acknowledged = true;
		timer_start(screen->deadline, PROBE_PATIENCE_MS);
	}
	if (verdict == PROBE_MORE || (verdict == PROBE_YES && answer(screen, &request)))
		return true;
	return screen->greeted && !screen->acknowledged && said.len < MAX_SAID;
}

/* Returns whether there was anything to hear. If so, the screen may be gone. */
static bool listen_to_client(struct screen *screen)
{
	uint8_t *room = buf_reserve(&screen->said, CHUNK_SIZE);
	ssize_t len = room ? recv(screen->client.fd, room, CHUNK_SIZE, 0) : -1;
	bool is_tcp_probe = screen->said.len == 0 &&
			    probes_have(&screen->site->probes, PROBE_TCP, screen->port);

	if (len < 0 && room && errno == EAGAIN)
		return false;
	if (len > 0 && screen->answered)
		return true;
	if (len > 0)
		buf_commit(&screen->said, len);
	if (len < 0 || (len == 0 && (screen->answered || is_tcp_probe)))
		close_client(screen);
	else if (len == 0 || !consider(screen))
		hand_back(screen);
	return true;
}

static void on_ready(void *screen, UNUSED uint32_t events)
{
	listen_to_client(screen);
}

static void on_deadline(void *ctx)
{
	struct screen *screen = ctx;

	if (screen->answered) {
		close_client(screen);
		return;
	}
	/* It may be the shim that was slow. What has come meanwhile is heard first. */
	timer_start(screen->deadline, 1);
	if (!listen_to_client(screen))
		hand_back(screen);
}

struct screen *screen_new(struct inbound_site *site, int client, uint16_t port, screen_fn *fn,
			  void *ctx)
{
	struct screen *screen = malloc(sizeof(*screen));

	if (!screen) {
		inet_reset(client);
		return NULL;
	}
	*screen = (struct screen){ .site = site,
				   .port = port,
				   .deadline = timer_new(on_deadline, screen),
				   .fn = fn,
				   .ctx = ctx };
	inet_option(client, SOL_SOCKET, SO_OOBINLINE, 1);
	if (paced_open(&screen->client, site->pacer, client, EPOLLIN, on_ready, screen) < 0 ||
	    !screen->deadline) {
		screen_free(screen);
		return NULL;
	}
	timer_start(screen->deadline, PROBE_PATIENCE_MS);
	return screen;
}

void screen_free(struct screen *screen)
{
	if (!screen)
		return;
	inet_reset(paced_take(&screen->client));
	timer_free(screen->deadline);
	buf_done(&screen->said);
	free(screen);
}
