#include "cli/kube/forward.h"

#include "cli/kube/remote.h"
#include "cli/tell.h"
#include "lib/clock.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* As many as a small sandbox takes. Further ones wait. */
#define MAX_CONNECTIONS 128
#define READ_SIZE (64 << 10)
/*
 * The end of a client's input cannot be passed on, and does not tell whether the client has gone.
 * So it still gets its answer, until nothing has come for this long.
 */
#define LINGER_MS 10000

struct relay {
	struct remote *remote;
	int client;
	bool client_ended, client_gone;
	int64_t active_ms;
};

int forward_listen(uint16_t *port, int *ret_fd, struct error *err)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(*port),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t len = sizeof(address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (struct sockaddr *)&address, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &len) < 0)
		return error_set(err, errno, "listen on 127.0.0.1:%u", *port);
	*port = ntohs(address.sin_port);
	*ret_fd = take_fd(&fd);
	return 0;
}

static int pass_input(struct relay *relay, struct error *err)
{
	uint8_t bytes[READ_SIZE];
	ssize_t n = read(relay->client, bytes, sizeof(bytes));

	relay->active_ms = clock_monotonic_ms();
	relay->client_ended = n == 0;
	relay->client_gone |= n < 0 && errno != EAGAIN;
	return n > 0 ? remote_send(relay->remote, SPAN(bytes, n), err) : 0;
}

static void pass_output(struct relay *relay)
{
	struct buf *output = remote_output(relay->remote);
	ssize_t n = write(relay->client, buf_span(output).ptr, output->len);

	relay->active_ms = clock_monotonic_ms();
	relay->client_gone |= n < 0 && errno != EAGAIN;
	buf_consume(output, n > 0 ? n : 0);
}

static int run_relay(struct relay *relay, struct error *err)
{
	struct remote *remote = relay->remote;
	const struct buf *output = remote_output(remote);
	int r = 0;

	while (r == 0 && !relay->client_gone && (output->len > 0 || !remote_has_ended(remote))) {
		bool reads = !relay->client_ended && !remote_is_full(remote) &&
			     !remote_has_ended(remote);
		struct pollfd client = {
			relay->client, (short)((reads ? POLLIN : 0) | (output->len ? POLLOUT : 0)),
			0
		};

		if (output->len > 0 || remote_has_unsent(remote))
			relay->active_ms = clock_monotonic_ms();
		if (relay->client_ended && clock_monotonic_ms() - relay->active_ms >= LINGER_MS)
			return 0;
		r = remote_wait(remote, &client, 1, relay->client_ended ? LINGER_MS : -1, err);
		relay->client_gone = client.revents & (POLLERR | POLLHUP);
		if (r == 0 && client.revents & POLLIN)
			r = pass_input(relay, err);
		if (output->len > 0)
			pass_output(relay);
	}
	return r < 0 || relay->client_gone ? r : remote_result(remote, err);
}

static int serve_client(const struct cluster *cluster, const struct target *target, uint16_t port,
			int client, struct error *err)
{
	auto_with(remote_free) struct remote *remote = NULL;
	int r = remote_forward(cluster, target, port, &remote, err);

	setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return r ?: run_relay(&(struct relay){ .remote = remote, .client = client }, err);
}

int forward_serve(const struct cluster *cluster, const struct target *target, uint16_t port,
		  int listener, struct error *err)
{
	pid_t parent = getpid();

	for (unsigned children = 0;;) {
		auto_close int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		pid_t child;

		if (client < 0 && (errno == ECONNABORTED || errno == EINTR))
			continue;
		if (client < 0)
			return error_set(err, errno, "accept a connection");
		while (children > 0 &&
		       waitpid(-1, NULL, children < MAX_CONNECTIONS ? WNOHANG : 0) > 0)
			children--;
		child = fork();
		if (child < 0)
			return error_set(err, errno, "start a process for a connection");
		children++;
		if (child > 0)
			continue;
		close(listener);
		if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
		    serve_client(cluster, target, port, client, err) < 0)
			tell("a connection to port %u failed; does a program listen there? %s",
			     port, err->message);
		_exit(EXIT_SUCCESS);
	}
}
