/* An API server on loopback that answers a request only when, and as, the test says. */
#pragma once

#include "lib/kube/queue.h"
#include "test/unit/controller/fixture.h"
#include "test/unit/peer.h"

#include <arpa/inet.h>

struct call {
	int fd;
	bool taken;
	char text[4096];
};

static struct {
	int fd;
	char url[32];
	struct call calls[64];
	size_t n_calls;
	struct kube_client *client;
} peer;

/* Connections are refused until peer_listen(). */
static inline void peer_start(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct kube_config *config = calloc(1, sizeof(*config));
	socklen_t len = sizeof(address);

	memset(&peer, 0, sizeof(peer));
	peer.fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	assert_int_equal(bind(peer.fd, (struct sockaddr *)&address, len), 0);
	getsockname(peer.fd, (struct sockaddr *)&address, &len);
	text_print(peer.url, sizeof(peer.url), "http://127.0.0.1:%d", ntohs(address.sin_port));
	config->server = strdup(peer.url);
	assert_int_equal(kube_client_new(config, &peer.client, NULL), 0);
}

static inline void peer_listen(void)
{
	assert_int_equal(listen(peer.fd, ARRAY_SIZE(peer.calls)), 0);
}

static inline void peer_stop(void)
{
	kube_client_free(peer.client);
	for (size_t i = 0; i < peer.n_calls; i++)
		close_fd(&peer.calls[i].fd);
	close(peer.fd);
	loop_settle();
}

/* A request that has this in it and was not taken yet, or NULL. */
static inline struct call *pending(const char *part)
{
	int fd;

	while ((fd = accept4(peer.fd, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
		assert_true(peer.n_calls < ARRAY_SIZE(peer.calls));
		peer.calls[peer.n_calls++].fd = fd;
	}
	for (struct call *call = peer.calls; call < peer.calls + peer.n_calls; call++) {
		size_t len = strlen(call->text);

		if (call->taken)
			continue;
		recv(call->fd, call->text + len, sizeof(call->text) - len - 1, 0);
		if (strstr(call->text, "\r\n\r\n") && strstr(call->text, part))
			return call;
	}
	return NULL;
}

static inline struct call *take(const char *part)
{
	struct call *call;

	run_until(pending(part));
	call = pending(part);
	call->taken = true;
	return call;
}

/* Single quotes are sent as double ones. */
static inline PRINTF(2, 3) void say(const struct call *call, const char *format, ...)
{
	char text[4096];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';
	assert_int_equal(send(call->fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* The connection stays open for the next request. */
static inline void answer(struct call *call, int status, const char *body)
{
	say(call, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n\r\n%s", status, strlen(body), body);
	*call = (struct call){ .fd = call->fd };
}
