#include "controller/health.h"

#include "lib/listener.h"
#include "lib/stream.h"

#define MAX_PROBES 64
#define MAX_REQUEST 4096
#define REPLY(status) "HTTP/1.1 " status "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

struct probe {
	struct health *health;
	struct stream *stream;
};

/* Any pod can connect. Each connection takes the oldest one's place, so none can hold it. */
struct health {
	struct listener *listener;
	const bool *ready;
	struct probe probes[MAX_PROBES];
	size_t next;
};

static bool begins(struct span bytes, const char *prefix)
{
	struct span first;

	return span_take(&bytes, strlen(prefix), &first) && span_equal(first, span_from(prefix));
}

static ssize_t on_request(void *ctx, struct span bytes, struct error *err)
{
	const struct probe *probe = ctx;
	const char *reply = REPLY("404 Not Found");

	if (!memmem(bytes.ptr, bytes.len, "\r\n\r\n", 4))
		return 0;
	if (begins(bytes, "GET /healthz "))
		reply = REPLY("200 OK");
	else if (begins(bytes, "GET /readyz "))
		reply = *probe->health->ready ? REPLY("200 OK") : REPLY("503 Service Unavailable");
	stream_write(probe->stream, span_from(reply));
	stream_flush(probe->stream);
	return error_msg(err, ESHUTDOWN, "answered");
}

static void on_closed(void *ctx, UNUSED const struct error *why)
{
	struct probe *probe = ctx;

	stream_free(take_ptr(&probe->stream));
}

static void on_connection(void *ctx, int fd)
{
	static const struct stream_handler handler = { .input = on_request,
						       .closed = on_closed,
						       .max_input = MAX_REQUEST,
						       .max_output = MAX_REQUEST };
	struct health *health = ctx;
	struct probe *probe = &health->probes[health->next++ % MAX_PROBES];

	stream_free(probe->stream);
	*probe = (struct probe){ health, stream_new(fd, &handler, probe) };
}

int health_new(unsigned port, const bool *ready, struct health **ret, struct error *err)
{
	auto_free struct health *health = calloc(1, sizeof(*health));
	int fd, r = health ? tcp_listen(port, &fd, err) : error_oom(err);

	if (r < 0)
		return r;
	health->ready = ready;
	health->listener = listener_new(fd, on_connection, health);
	if (!health->listener)
		return error_oom(err);
	*ret = take_ptr(&health);
	return 0;
}

void health_free(struct health *health)
{
	if (!health)
		return;
	listener_free(health->listener);
	for (size_t i = 0; i < MAX_PROBES; i++)
		stream_free(health->probes[i].stream);
	free(health);
}
