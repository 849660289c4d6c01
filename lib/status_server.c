#include "lib/status_server.h"

#include "lib/listener.h"
#include "lib/stream.h"
#include "lib/text.h"

#define MAX_CLIENTS 64
#define MAX_REQUEST 8192
#define MAX_REPLY (1024 * 1024)

struct client {
	struct status_server *server;
	struct stream *stream;
};

/* Any pod can connect. Each connection takes the oldest one's place, so none can hold it. */
struct status_server {
	struct listener *listener;
	status_fn *fn;
	void *ctx;
	struct client clients[MAX_CLIENTS];
	size_t next;
};

static ssize_t on_request(void *ctx, struct span bytes, UNUSED struct error *err)
{
	const struct client *client = ctx;
	struct status_reply reply = { .status = "404 Not Found", .type = "text/plain" };
	struct span rest = bytes, method, target, path;
	char head[256];

	if (!memmem(bytes.ptr, bytes.len, "\r\n\r\n", 4))
		return 0;
	if (span_take_until(&rest, ' ', &method) && span_equal(method, span_from("GET")) &&
	    span_take_until(&rest, ' ', &target))
		client->server->fn(client->server->ctx,
				   span_take_until(&target, '?', &path) ? path : target, &reply);
	text_print(head, sizeof(head),
		   "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
		   "Connection: close\r\n\r\n",
		   reply.status, reply.type, reply.body.len);
	stream_write(client->stream, span_from(head));
	stream_write(client->stream, reply.body);
	stream_pause(client->stream, true);
	return (ssize_t)bytes.len;
}

static void hang_up(void *ctx)
{
	struct client *client = ctx;

	stream_free(take_ptr(&client->stream));
}

static void on_closed(void *ctx, UNUSED const struct error *why)
{
	hang_up(ctx);
}

static void on_connection(void *ctx, int fd)
{
	static const struct stream_handler handler = { .input = on_request,
						       .closed = on_closed,
						       .drained = hang_up,
						       .max_input = MAX_REQUEST,
						       .max_output = MAX_REPLY };
	struct status_server *server = ctx;
	struct client *client = &server->clients[server->next++ % MAX_CLIENTS];

	stream_free(client->stream);
	*client = (struct client){ server, stream_new(fd, &handler, client) };
}

int status_server_new(unsigned port, status_fn *fn, void *ctx, struct status_server **ret,
		      struct error *err)
{
	auto_free struct status_server *server = calloc(1, sizeof(*server));
	int fd, r = server ? tcp_listen(port, &fd, err) : error_oom(err);

	if (r < 0)
		return r;
	server->fn = fn;
	server->ctx = ctx;
	server->listener = listener_new(fd, on_connection, server);
	if (!server->listener)
		return error_oom(err);
	*ret = take_ptr(&server);
	return 0;
}

void status_server_free(struct status_server *server)
{
	if (!server)
		return;
	listener_free(server->listener);
	for (size_t i = 0; i < MAX_CLIENTS; i++)
		stream_free(server->clients[i].stream);
	free(server);
}
