/*
 * Polling is level-triggered, so a wire reads its socket once per wakeup and lets the loop say
 * whether there is more. That shares the loop fairly, and saves the read that only finds EAGAIN.
 * The exception is input that OpenSSL holds, which polling cannot see.
 */
#include "proxy/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#define KEEPALIVE_IDLE_S 60
#define KEEPALIVE_INTERVAL_S 15

static void on_ready(void *ctx, unsigned events)
{
	struct wire *wire = ctx;

	wire->can_read |= (events & wire->read_wait) != 0;
	wire->can_write |= (events & wire->write_wait) != 0;
	wire->wake(wire->ctx);
}

/* Each is an improvement that a connection can do without. */
static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

struct wire *wire_new(int fd, timer_fn *wake, void *ctx)
{
	struct wire *wire = malloc(sizeof(*wire));

	if (!wire) {
		close(fd);
		return NULL;
	}
	*wire = (struct wire){ .fd = fd,
			       .watch = watch_new(fd, on_ready, wire),
			       .wake = wake,
			       .ctx = ctx,
			       .read_wait = WATCH_READ,
			       .write_wait = WATCH_WRITE,
			       .can_write = true };
	if (!wire->watch) {
		wire_free(wire);
		return NULL;
	}
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* No deadline cuts a quiet stream, so this is what finds a peer that has vanished. */
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
	return wire;
}

void wire_free(struct wire *wire)
{
	if (!wire)
		return;
	watch_free(wire->watch);
	SSL_free(wire->ssl);
	close(wire->fd);
	buf_done(&wire->in);
	buf_done(&wire->out);
	free(wire);
}

void wire_reset(struct wire *wire)
{
	const struct linger at_once = { .l_onoff = 1 };

	if (wire)
		setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	wire_free(wire);
}

int wire_start_tls(struct wire *wire, SSL *ssl, struct error *err)
{
	struct span early = buf_span(&wire->in);
	auto_with(BIO_free) BIO *replay = early.len ? BIO_new(BIO_s_mem()) : NULL;

	wire->ssl = ssl;
	if (!SSL_set_fd(ssl, wire->fd) ||
	    (early.len && (!replay || BIO_write(replay, early.ptr, (int)early.len) <= 0)))
		return tls_error(err, "set up TLS");
	if (replay)
		SSL_set0_rbio(ssl, take_ptr(&replay));
	buf_done(&wire->in);
	SSL_set_read_ahead(ssl, 1);
	SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
				  SSL_MODE_RELEASE_BUFFERS);
	/* Many peers send no close_notify. HTTP's own framing tells a cut from an end. */
	SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
	wire->handshaking = wire->can_read = true;
	return 0;
}

void wire_shutdown(struct wire *wire)
{
	wire->shutting = true;
}

static ssize_t socket_result(struct wire *wire, ssize_t n)
{
	if (n >= 0)
		return n;
	if (errno == EAGAIN || errno == EINTR)
		return -EAGAIN;
	return error_msg(&wire->why, ECONNRESET, "%s", errno_text(errno));
}

/* As socket_result(), for a TLS call that did not succeed. */
static ssize_t tls_result(struct wire *wire, int result, unsigned *wait)
{
	int code = errno;
	long verdict;

	switch (SSL_get_error(wire->ssl, result)) {
	case SSL_ERROR_WANT_READ:
		*wait = WATCH_READ;
		return -EAGAIN;
	case SSL_ERROR_WANT_WRITE:
		*wait = WATCH_WRITE;
		return -EAGAIN;
	case SSL_ERROR_ZERO_RETURN:
		error_msg(&wire->why, ECONNRESET, "the connection was closed");
		return 0;
	case SSL_ERROR_SYSCALL:
		return error_msg(&wire->why, ECONNRESET, "%s",
				 errno_text(code ? code : ECONNRESET));
	default:
		verdict = SSL_get_verify_result(wire->ssl);
		wire->ended = wire->shut = true;
		if (verdict == X509_V_OK)
			return error_msg(&wire->why, EPROTO, "%s", tls_reason());
		return error_msg(&wire->why, EPROTO, "its certificate is not valid: %s",
				 X509_verify_cert_error_string(verdict));
	}
}

static bool shake_hands(struct wire *wire)
{
	ssize_t r;

	ERR_clear_error();
	r = SSL_do_handshake(wire->ssl);
	if (r == 1) {
		wire->handshaking = false;
		wire->read_wait = WATCH_READ;
		wire->can_read = SSL_has_pending(wire->ssl);
		return true;
	}
	r = tls_result(wire, (int)r, &wire->read_wait);
	if (r != -EAGAIN) {
		wire->ended = wire->shut = wire->broken = true;
		return true;
	}
	/* The replayed input is used up, and the rest comes from the socket. */
	if (wire->read_wait == WATCH_READ && SSL_get_rbio(wire->ssl) != SSL_get_wbio(wire->ssl))
		SSL_set_rfd(wire->ssl, wire->fd);
	wire->can_read = false;
	return false;
}

static ssize_t read_some(struct wire *wire, uint8_t *room, size_t len)
{
	size_t n;

	wire->can_read = false;
	wire->read_wait = WATCH_READ;
	if (!wire->ssl)
		return socket_result(wire, read(wire->fd, room, len));
	ERR_clear_error();
	if (!SSL_read_ex(wire->ssl, room, len, &n))
		return tls_result(wire, 0, &wire->read_wait);
	wire->can_read = SSL_has_pending(wire->ssl);
	return (ssize_t)n;
}

static bool wants_input(const struct wire *wire)
{
	return !wire->ended && wire->in.len < WIRE_WINDOW;
}

bool wire_receive(struct wire *wire)
{
	bool changed = false;

	while (wire && wire->can_read && wants_input(wire)) {
		size_t len = WIRE_WINDOW - wire->in.len;
		uint8_t *room;
		ssize_t n;

		if (wire->handshaking)
			return shake_hands(wire);
		room = buf_reserve(&wire->in, len);
		n = room ? read_some(wire, room, len) : error_oom(&wire->why);
		if (n == -EAGAIN)
			break;
		if (n > 0)
			buf_commit(&wire->in, n);
		wire->ended |= n <= 0;
		wire->broken |= n < 0;
		wire->shut |= n < 0;
		changed = true;
	}
	return changed;
}

static ssize_t write_some(struct wire *wire)
{
	struct span bytes = buf_span(&wire->out);
	size_t n;

	if (!wire->ssl)
		return socket_result(wire, write(wire->fd, bytes.ptr, bytes.len));
	ERR_clear_error();
	if (!SSL_write_ex(wire->ssl, bytes.ptr, bytes.len, &n))
		return tls_result(wire, 0, &wire->write_wait);
	return (ssize_t)n;
}

/* Returns 1 once it is done. */
static ssize_t end_output(struct wire *wire)
{
	if (wire->ssl) {
		ERR_clear_error();
		if (SSL_shutdown(wire->ssl) < 0)
			return tls_result(wire, -1, &wire->write_wait);
	}
	shutdown(wire->fd, SHUT_WR);
	wire->shut = true;
	return 1;
}

static bool has_output(const struct wire *wire)
{
	return !wire->shut && !wire->handshaking && (wire->out.len || wire->shutting);
}

bool wire_send(struct wire *wire)
{
	bool changed = false;

	if (!wire)
		return false;
	while (wire->can_write && has_output(wire)) {
		ssize_t n = wire->out.len ? write_some(wire) : end_output(wire);

		if (n == -EAGAIN) {
			wire->can_write = false;
			break;
		}
		/* Input goes on: a peer may have answered before it stopped listening. */
		if (n <= 0)
			wire->shut = wire->broken = true;
		else if (wire->out.len)
			buf_consume(&wire->out, n);
		changed = true;
	}
	if (wire->shut && wire->out.len) {
		buf_done(&wire->out);
		changed = true;
	}
	return changed;
}

void wire_sleep(struct wire *wire)
{
	if (!wire)
		return;
	if (wire->in.len == 0)
		buf_done(&wire->in);
	if (wire->out.len == 0)
		buf_done(&wire->out);
	watch_set(wire->watch, (wants_input(wire) ? wire->read_wait : 0) |
				       (has_output(wire) ? wire->write_wait : 0));
}
