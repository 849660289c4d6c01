/*
 * Polling is level-triggered, so a wire reads its socket once per wakeup and lets the loop say
 * whether there is more. That shares the loop fairly, and saves the read that only finds EAGAIN.
 * The exception is input that OpenSSL holds, which polling cannot see.
 */
#include "proxy/wire.h"

#include "proxy/pipe.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/param.h>

#define KEEPALIVE_IDLE_S 60
#define KEEPALIVE_INTERVAL_S 15
/* For a peer that has stopped reading, the kernel would otherwise queue megabytes. */
#define KERNEL_UNSENT (256 * 1024)
#define KERNEL_NARROW_INPUT (64 * 1024)
/* So many reports cost about as much as it does to stop polling a socket and start again. */
#define MAX_REPORTS 8
/* OpenSSL would read on for as long as a peer sent it key updates, or other empty records. */
#define TLS_READS_PER_TURN 2
#define SPLICE_FLAGS (SPLICE_F_MOVE | SPLICE_F_NONBLOCK)

static void on_ready(void *ctx, unsigned events)
{
	struct wire *wire = ctx;

	wire->can_read |= (events & wire->read_wait) != 0;
	wire->can_write |= (events & wire->write_wait) != 0;
	/* Its owner is still waiting for a turn, and every poll until then would report it. */
	if (++wire->reports > MAX_REPORTS)
		watch_set(wire->watch, 0);
	wire->wake(wire->ctx);
}

static void on_inflow(void *wire)
{
	on_ready(wire, WATCH_READ);
}

static void on_outflow(void *wire)
{
	on_ready(wire, WATCH_WRITE);
}

/* Each is an improvement that a connection can do without. */
static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void set_reset_on_close(int fd, bool reset)
{
	const struct linger linger = { .l_onoff = reset };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

struct wire *wire_new(int fd, timer_fn *wake, void *ctx)
{
	struct wire *wire = malloc(sizeof(*wire));

	if (!wire) {
		close(fd);
		return NULL;
	}
	*wire = (struct wire){ .fd = fd,
			       .inflow = { .wake = on_inflow, .ctx = wire },
			       .outflow = { .wake = on_outflow, .ctx = wire },
			       .gather = { .fd = fd, .read = on_inflow, .ctx = wire },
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
	/* Should this process die, a stream that was cut must not look complete. */
	set_reset_on_close(fd, true);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, KERNEL_UNSENT);
	/* No deadline cuts a quiet stream, so this is what finds a peer that has vanished. */
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
	return wire;
}

void wire_reset(struct wire *wire)
{
	if (!wire)
		return;
	if (wire->joined)
		wire->joined->joined = NULL;
	pipe_release(wire->pipe);
	gather_done(&wire->gather);
	valve_done(&wire->inflow);
	valve_done(&wire->outflow);
	watch_free(wire->watch);
	SSL_free(wire->ssl);
	close(wire->fd);
	buf_done(&wire->early);
	buf_done(&wire->in);
	buf_done(&wire->out);
	free(wire);
}

/* SSL_get_error() needs an empty queue. Looking costs far less than clearing. */
static void forget_tls_errors(void)
{
	if (ERR_peek_error())
		ERR_clear_error();
}

void wire_free(struct wire *wire)
{
	if (!wire)
		return;
	/* Or the peer logs a cut (RFC 8446, 6.1). One that has no room for it goes without. */
	if (wire->ssl && !wire->handshaking && !wire->shut && wire->out.len == 0) {
		wire->shutting = true;
		SSL_shutdown(wire->ssl);
		forget_tls_errors();
	}
	set_reset_on_close(wire->fd, false);
	wire_reset(wire);
}

void wire_throttle(struct wire *wire, struct throttle *in, struct throttle *out)
{
	wire->inflow.throttle = in;
	wire->outflow.throttle = out;
}

void wire_narrow(struct wire *wire)
{
	set_option(wire->fd, SOL_SOCKET, SO_RCVBUF, KERNEL_NARROW_INPUT);
}

void wire_join(struct wire *a, struct wire *b, unsigned *pipes_held)
{
	a->joined = b;
	b->joined = a;
	a->pipes_held = b->pipes_held = pipes_held;
}

size_t wire_unsent(const struct wire *wire)
{
	return wire->out.len + (wire->pipe ? wire->pipe->len : 0);
}

/* Takes what a system call returned, and gives the count or a negative errno. */
static ssize_t account(struct valve *valve, ssize_t n)
{
	if (n < 0)
		return errno == EINTR ? -EAGAIN : negative_errno(errno);
	valve_spend(valve, n);
	return n;
}

static ssize_t socket_read(struct wire *wire, void *room, size_t len)
{
	ssize_t n = valve_allow(&wire->inflow, len);

	return n < 0 ? n : account(&wire->inflow, recv(wire->fd, room, n, 0));
}

/* The end follows the last bytes at once, and a request follows a TLS 1.3 client's Finished. */
static bool can_share_packet(const struct wire *wire)
{
	if (!wire->handshaking)
		return wire->shutting;
	return SSL_get_state(wire->ssl) == TLS_ST_CW_FINISHED &&
	       SSL_version(wire->ssl) == TLS1_3_VERSION;
}

static ssize_t socket_write(struct wire *wire, struct span bytes)
{
	ssize_t n = valve_allow(&wire->outflow, bytes.len);
	int flags = can_share_packet(wire) ? MSG_MORE : 0;

	return n < 0 ? n : account(&wire->outflow, send(wire->fd, bytes.ptr, n, flags));
}

static int bio_result(BIO *bio, ssize_t n, int retry)
{
	BIO_clear_retry_flags(bio);
	if (n >= 0)
		return (int)n;
	if (n == -EAGAIN)
		BIO_set_flags(bio, BIO_FLAGS_SHOULD_RETRY | retry);
	errno = (int)-n;
	return -1;
}

static int bio_read(BIO *bio, char *room, int len)
{
	struct wire *wire = BIO_get_data(bio);
	struct span early = buf_span(&wire->early);
	ssize_t n = -EAGAIN;

	if (early.len > 0) {
		n = (ssize_t)MIN(early.len, (size_t)len);
		memcpy(room, early.ptr, n);
		buf_consume(&wire->early, n);
		if (wire->early.len == 0)
			buf_done(&wire->early);
	} else if (wire->tls_reads++ < TLS_READS_PER_TURN) {
		n = socket_read(wire, room, len);
	}
	if (n == 0)
		BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
	return bio_result(bio, n, BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *bytes, int len)
{
	return bio_result(bio, socket_write(BIO_get_data(bio), SPAN(bytes, len)), BIO_FLAGS_WRITE);
}

static long bio_control(BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
	if (command == BIO_CTRL_EOF)
		return BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0;
	return command == BIO_CTRL_FLUSH;
}

/* OpenSSL's way to the socket, which leads through the valves like any other. */
static BIO *bio_new(struct wire *wire)
{
	static BIO_METHOD *method;
	BIO *bio;

	if (!method) {
		method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wire");
		if (!method)
			return NULL;
		BIO_meth_set_read(method, bio_read);
		BIO_meth_set_write(method, bio_write);
		BIO_meth_set_ctrl(method, bio_control);
	}
	bio = BIO_new(method);
	if (bio) {
		BIO_set_data(bio, wire);
		BIO_set_init(bio, 1);
	}
	return bio;
}

int wire_start_tls(struct wire *wire, SSL *ssl, struct error *err)
{
	BIO *bio = bio_new(wire);

	wire->ssl = ssl;
	if (!bio)
		return tls_error(err, "set up TLS");
	SSL_set_bio(ssl, bio, bio);
	wire->early = wire->in;
	wire->in = (struct buf){ .secret = wire->in.secret };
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
	if (n >= 0 || n == -EAGAIN)
		return n;
	return error_msg(&wire->why, ECONNRESET, "%s", errno_text((int)-n));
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

static bool tls_holds_input(const struct wire *wire)
{
	return SSL_has_pending(wire->ssl) || wire->early.len > 0;
}

static bool shake_hands(struct wire *wire)
{
	ssize_t r;

	forget_tls_errors();
	r = SSL_do_handshake(wire->ssl);
	if (r == 1) {
		/*
		 * A client's last message gets no answer. With Nagle's algorithm, its request would
		 * wait 40 ms for a delayed acknowledgement.
		 */
		if (SSL_is_server(wire->ssl))
			set_option(wire->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
		wire->handshaking = false;
		wire->read_wait = WATCH_READ;
		wire->can_read = tls_holds_input(wire);
		return true;
	}
	r = tls_result(wire, (int)r, &wire->read_wait);
	if (r != -EAGAIN) {
		wire->ended = wire->shut = wire->broken = true;
		return true;
	}
	wire->can_read = false;
	return false;
}

static ssize_t tls_read(struct wire *wire, void *room, size_t len)
{
	size_t n;

	forget_tls_errors();
	if (!SSL_read_ex(wire->ssl, room, len, &n))
		return tls_result(wire, 0, &wire->read_wait);
	wire->can_read = tls_holds_input(wire);
	return (ssize_t)n;
}

/* By way of one landing place, so that a wire allocates, and later wipes, only what came. */
static ssize_t read_some(struct wire *wire)
{
	static uint8_t landing[WIRE_WINDOW];
	size_t len = WIRE_WINDOW - wire->in.len;
	ssize_t n = wire->ssl ? tls_read(wire, landing, len)
			      : socket_result(wire, socket_read(wire, landing, len));
	int r;

	if (n <= 0)
		return n;
	r = buf_append(&wire->in, SPAN(landing, n));
	if (wire->in.secret)
		explicit_bzero(landing, n);
	return r < 0 ? error_oom(&wire->why) : n;
}

static ssize_t splice_in(struct wire *wire)
{
	struct pipe *pipe = wire->joined->shut ? NULL : pipe_take(wire->pipes_held);
	ssize_t n = pipe ? valve_allow(&wire->inflow, PIPE_WINDOW) : 0;

	if (n > 0)
		n = account(&wire->inflow,
			    splice(wire->fd, NULL, pipe->write_fd, NULL, n, SPLICE_FLAGS));
	if (n > 0) {
		pipe->len = n;
		wire->joined->pipe = pipe;
		return n;
	}
	pipe_release(pipe);
	/* splice() stops for good at TCP's urgent mark, as if at the end. recv() steps over it. */
	return n == 0 || n == -EAGAIN ? read_some(wire) : socket_result(wire, n);
}

static ssize_t relay_in(struct wire *wire)
{
	ssize_t n = splice_in(wire);

	if (n > 0)
		gather_count(&wire->gather, n);
	gather_stop(n > 0 ? &wire->joined->gather : &wire->gather);
	return n;
}

static bool wants_input(const struct wire *wire)
{
	if (wire->ended)
		return false;
	/* Spliced bytes must not overtake those in a buffer. */
	if (wire->joined)
		return wire->in.len == 0 && wire_unsent(wire->joined) == 0;
	return wire->in.len < WIRE_WINDOW;
}

bool wire_receive(struct wire *wire)
{
	bool changed = false;

	while (wire && wire->can_read && wants_input(wire)) {
		ssize_t n;

		if (wire->handshaking)
			return shake_hands(wire);
		wire->can_read = false;
		wire->read_wait = WATCH_READ;
		n = wire->joined ? relay_in(wire) : read_some(wire);
		if (n == -EAGAIN)
			break;
		wire->ended |= n <= 0;
		wire->broken |= n < 0;
		wire->shut |= n < 0;
		changed = true;
	}
	return changed;
}

static ssize_t splice_out(struct wire *wire)
{
	struct pipe *pipe = wire->pipe;
	ssize_t n = valve_allow(&wire->outflow, pipe->len);

	if (n > 0)
		n = account(&wire->outflow,
			    splice(pipe->read_fd, NULL, wire->fd, NULL, n, SPLICE_FLAGS));
	if (n > 0)
		pipe->len -= n;
	if (pipe->len == 0)
		pipe_release(take_ptr(&wire->pipe));
	return socket_result(wire, n);
}

static ssize_t tls_write(struct wire *wire, struct span bytes)
{
	size_t n;

	forget_tls_errors();
	if (!SSL_write_ex(wire->ssl, bytes.ptr, bytes.len, &n))
		return tls_result(wire, 0, &wire->write_wait);
	return (ssize_t)n;
}

static ssize_t write_some(struct wire *wire)
{
	struct span bytes = buf_span(&wire->out);
	ssize_t n =
		wire->ssl ? tls_write(wire, bytes) : socket_result(wire, socket_write(wire, bytes));

	if (n > 0)
		buf_consume(&wire->out, n);
	return n;
}

/* Returns 1 once it is done. */
static ssize_t end_output(struct wire *wire)
{
	if (wire->ssl) {
		forget_tls_errors();
		if (SSL_shutdown(wire->ssl) < 0)
			return tls_result(wire, -1, &wire->write_wait);
	}
	shutdown(wire->fd, SHUT_WR);
	wire->shut = true;
	return 1;
}

static bool has_output(const struct wire *wire)
{
	return !wire->shut && !wire->handshaking && (wire_unsent(wire) || wire->shutting);
}

bool wire_send(struct wire *wire)
{
	bool changed = false;

	if (!wire)
		return false;
	while (wire->can_write && has_output(wire)) {
		ssize_t n;

		if (wire->pipe)
			n = splice_out(wire);
		else
			n = wire->out.len ? write_some(wire) : end_output(wire);
		if (n == -EAGAIN) {
			wire->can_write = false;
			break;
		}
		/* Input goes on: a peer may have answered before it stopped listening. */
		if (n <= 0)
			wire->shut = wire->broken = true;
		changed = true;
	}
	if (wire->shut && wire_unsent(wire)) {
		pipe_release(take_ptr(&wire->pipe));
		buf_done(&wire->out);
		changed = true;
	}
	return changed;
}

void wire_sleep(struct wire *wire)
{
	unsigned wanted, throttled;

	if (!wire)
		return;
	if (wire->in.len == 0)
		buf_done(&wire->in);
	if (wire->out.len == 0)
		buf_done(&wire->out);
	valve_rest(&wire->inflow);
	valve_rest(&wire->outflow);
	wanted = (wants_input(wire) ? wire->read_wait : 0) |
		 (has_output(wire) ? wire->write_wait : 0);
	throttled =
		(wire->inflow.waiting ? WATCH_READ : 0) | (wire->outflow.waiting ? WATCH_WRITE : 0);
	wire->reports = wire->tls_reads = 0;
	watch_set(wire->watch, wanted & ~throttled);
}
