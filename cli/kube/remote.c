#include "cli/kube/remote.h"

#include "cli/kube/channels.h"
#include "cli/kube/upgrade.h"
#include "cli/tell.h"
#include "lib/clock.h"

#include <assert.h>
#include <sys/param.h>

#define SILENCE_S 300
/* Load balancers commonly drop a connection after a minute of silence. */
#define PING_PERIOD_MS 20000
#define READ_SIZE (64 << 10)
#define MAX_READS 64
#define MAX_UNSENT (256 << 10)
#define MAX_UNREAD (2 << 20) /* room for a session's largest frame */
#define MAX_OTHERS 7
#define MAX_LINE 1024
#define MAX_LINES 100

struct remote {
	struct kube_http http;
	struct channels channels;
	struct buf input;
	struct buf sending; /* TLS wants a write repeated from the same address */
	size_t handed_out, lines;
	int64_t ping_at_ms;
	bool drained; /* TLS holds nothing that poll() would miss */
	bool ended, cannot_send;
};

void remote_free(struct remote *remote)
{
	if (!remote)
		return;
	channels_done(&remote->channels);
	kube_http_done(&remote->http);
	buf_done(&remote->input);
	buf_done(&remote->sending);
	free(remote);
}

/* ---- Opening ---- */

static int open_stream(const struct cluster *cluster, const struct target *target, bool forwards,
		       const struct strv *parameters, struct remote **ret, struct error *err)
{
	auto_with(remote_free) struct remote *remote = calloc(1, sizeof(*remote));
	auto_buf struct buf early = { 0 };
	int r;

	if (!remote || channels_init(&remote->channels) < 0)
		return error_oom(err);
	remote->channels.forwards = forwards;
	r = upgrade_connect(cluster, target, forwards ? "/portforward" : "/exec", parameters,
			    &remote->http, &early, err)
		    ?: channels_feed(&remote->channels, buf_span(&early), err);
	if (r < 0)
		return r;
	remote->ping_at_ms = clock_monotonic_ms() + PING_PERIOD_MS;
	*ret = take_ptr(&remote);
	return 0;
}

static int start(const struct cluster *cluster, const struct target *target,
		 const char *const *argv, bool has_input, struct remote **ret, struct error *err)
{
	auto_strv struct strv parameters = { 0 };

	if (has_input)
		strv_add(&parameters, "stdin=true");
	strv_add(&parameters, "stdout=true");
	strv_add(&parameters, "stderr=true");
	strv_add(&parameters, "container=%s", json_text(target->container, "name"));
	for (; *argv; argv++)
		strv_add(&parameters, "command=%s", *argv);
	return open_stream(cluster, target, false, &parameters, ret, err);
}

int remote_start(const struct cluster *cluster, const struct target *target,
		 const char *const *argv, struct remote **ret, struct error *err)
{
	return start(cluster, target, argv, false, ret, err);
}

int remote_start_with_input(const struct cluster *cluster, const struct target *target,
			    const char *const *argv, struct remote **ret, struct error *err)
{
	return start(cluster, target, argv, true, ret, err);
}

int remote_forward(const struct cluster *cluster, const struct target *target, uint16_t port,
		   struct remote **ret, struct error *err)
{
	auto_strv struct strv parameters = { 0 };

	strv_add(&parameters, "ports=%u", port);
	return open_stream(cluster, target, true, &parameters, ret, err);
}

/* ---- State ---- */

static size_t unsent(const struct remote *remote)
{
	return remote->sending.len + remote->channels.to_send.len;
}

int remote_send(struct remote *remote, struct span bytes, struct error *err)
{
	return channels_send(&remote->channels, bytes) < 0 ? error_oom(err) : 0;
}

bool remote_is_full(const struct remote *remote)
{
	return remote->cannot_send || unsent(remote) >= MAX_UNSENT;
}

bool remote_has_unsent(const struct remote *remote)
{
	return !remote->cannot_send && unsent(remote) > 0;
}

struct buf *remote_output(struct remote *remote)
{
	return &remote->channels.out;
}

bool remote_has_ended(const struct remote *remote)
{
	return remote->ended || remote->channels.closed;
}

/* A peer that sends pings and takes no pongs is held back too. */
static bool wants_input(const struct remote *remote)
{
	return !remote_has_ended(remote) && remote->channels.out.len < MAX_UNREAD &&
	       (remote->cannot_send || unsent(remote) < 4 * MAX_UNREAD);
}

static void tell_errors(struct remote *remote, bool all)
{
	struct buf *errors = &remote->channels.errors;

	while (errors->len > 0) {
		struct span rest = buf_span(errors), line = rest;

		if (!span_take_until(&rest, '\n', &line)) {
			if (!all && line.len < MAX_LINE)
				return;
			rest.len = 0;
		}
		if (++remote->lines <= MAX_LINES)
			tell("the sandbox says: %.*s", SPAN_ARG(line));
		else if (remote->lines == MAX_LINES + 1)
			tell("the sandbox says more, which is not shown");
		buf_consume(errors, errors->len - rest.len);
	}
}

void remote_mute(struct remote *remote)
{
	remote->lines = MAX_LINES + 1;
}

int remote_result(struct remote *remote, struct error *err)
{
	int status = channels_exit_status(&remote->channels, err);

	tell_errors(remote, true);
	if (status > 0)
		return error_msg(err, EREMOTEIO, "the command in the sandbox failed with status %d",
				 status);
	return status;
}

/* ---- I/O ---- */

/* After a failure, what the peer has already sent can still be read, and tells why. */
static void send_some(struct remote *remote)
{
	struct buf *sending = &remote->sending, *queued = &remote->channels.to_send;

	while (remote_has_unsent(remote)) {
		CURLcode result;
		size_t n = 0;

		if (sending->len == 0) {
			struct buf empty = *sending;

			*sending = *queued;
			*queued = empty;
		}
		result = curl_easy_send(remote->http.easy, buf_span(sending).ptr, sending->len, &n);
		if (result == CURLE_AGAIN)
			return;
		remote->cannot_send = result != CURLE_OK;
		buf_consume(sending, remote->cannot_send ? 0 : n);
	}
	buf_consume(queued, queued->len);
}

/* A broken connection counts as an end. What has come by then tells whether it was too early. */
static int receive_some(struct remote *remote, struct error *err)
{
	uint8_t *room = buf_reserve(&remote->input, READ_SIZE);
	int r = room ? 0 : error_oom(err);

	for (int i = 0; r == 0 && i < MAX_READS && wants_input(remote); i++) {
		size_t n = 0;
		CURLcode result = curl_easy_recv(remote->http.easy, room, READ_SIZE, &n);

		remote->drained = result == CURLE_AGAIN;
		if (remote->drained)
			break;
		remote->ended = result != CURLE_OK || n == 0;
		if (!remote->ended)
			r = channels_feed(&remote->channels, SPAN(room, n), err);
		tell_errors(remote, false);
	}
	return r;
}

/* Fills in what to poll for, and lowers the timeout, where -1 is none. */
static void prepare(const struct remote *remote, struct pollfd *ret, int *timeout_ms)
{
	int64_t due_ms = MAX(remote->ping_at_ms - clock_monotonic_ms(), 0);

	*ret = (struct pollfd){ .fd = -1 };
	if (remote_has_ended(remote))
		return;
	ret->events = (short)((wants_input(remote) ? POLLIN : 0) |
			      (remote_has_unsent(remote) ? POLLOUT : 0));
	if (ret->events)
		curl_easy_getinfo(remote->http.easy, CURLINFO_ACTIVESOCKET, &ret->fd);
	if (wants_input(remote) && (!remote->drained || ret->fd < 0))
		due_ms = 0;
	if (*timeout_ms < 0 || due_ms < *timeout_ms)
		*timeout_ms = (int)due_ms;
}

/* Does what I/O it can without blocking, with the pings. */
static int pump(struct remote *remote, struct error *err)
{
	int64_t now_ms = clock_monotonic_ms();
	int r = receive_some(remote, err);

	if (now_ms >= remote->ping_at_ms) {
		remote->ping_at_ms = now_ms + PING_PERIOD_MS;
		if (r == 0 && unsent(remote) == 0 && channels_ping(&remote->channels) < 0)
			r = error_oom(err);
	}
	send_some(remote);
	return r;
}

int remote_wait(struct remote *remote, struct pollfd *others, size_t n_others, int timeout_ms,
		struct error *err)
{
	struct pollfd all[MAX_OTHERS + 1];

	assert(n_others <= MAX_OTHERS);
	for (size_t i = 0; i < n_others; i++)
		all[i] = (struct pollfd){ others[i].fd, others[i].events, 0 };
	prepare(remote, &all[n_others], &timeout_ms);
	if (poll(all, n_others + 1, timeout_ms) < 0 && errno != EINTR)
		return error_set(err, errno, "wait for the API server");
	for (size_t i = 0; i < n_others; i++)
		others[i].revents = all[i].revents;
	return pump(remote, err);
}

int remote_read(struct remote *remote, struct span *ret, struct error *err)
{
	int64_t deadline_ms = clock_monotonic_ms() + SILENCE_S * 1000L;
	struct buf *out = &remote->channels.out;
	int r = 0;

	buf_consume(out, remote->handed_out);
	remote->handed_out = 0;
	while (r == 0 && out->len == 0 && !remote_has_ended(remote)) {
		if (clock_monotonic_ms() > deadline_ms)
			return error_msg(err, ETIMEDOUT, "nothing has come for %d s: try again",
					 SILENCE_S);
		r = remote_wait(remote, NULL, 0, -1, err);
	}
	if (r == 0 && out->len == 0)
		r = remote_result(remote, err);
	if (r < 0)
		return r;
	/* Small, so that a reader that bounds what it has been given can do so closely. */
	remote->handed_out = MIN(out->len, READ_SIZE);
	*ret = SPAN(buf_span(out).ptr, remote->handed_out);
	return 0;
}
