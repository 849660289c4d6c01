/*
 * libcurl makes the connection, with its TLS and any proxy. Debian 12's has no WebSocket, so the
 * upgrade is written here.
 */
#include "cli/kube/remote.h"

#include "cli/kube/channels.h"
#include "cli/tell.h"
#include "lib/kube/http.h"
#include "lib/version.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <poll.h>

#define SILENCE_S 300
#define REFUSAL_SILENCE_S 2
#define READ_SIZE (64 << 10)
#define MAX_REFUSAL (64 << 10)
#define MAX_LINE 1024
#define MAX_LINES 100

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)

struct remote {
	struct kube_http http;
	struct channels channels;
	size_t handed_out, lines;
	int patience_s;
	bool ended;
};

void remote_free(struct remote *remote)
{
	if (!remote)
		return;
	channels_done(&remote->channels);
	kube_http_done(&remote->http);
	free(remote);
}

static int await(struct remote *remote, short event, struct error *err)
{
	struct pollfd socket = { .fd = -1, .events = event };

	curl_easy_getinfo(remote->http.easy, CURLINFO_ACTIVESOCKET, &socket.fd);
	if (poll(&socket, 1, remote->patience_s * 1000) == 0)
		return error_msg(err, ETIMEDOUT, "nothing has come for %d s: try again",
				 remote->patience_s);
	return 0;
}

static int send_all(struct remote *remote, struct buf *bytes, struct error *err)
{
	while (bytes->len > 0) {
		size_t n = 0;
		CURLcode result =
			curl_easy_send(remote->http.easy, buf_span(bytes).ptr, bytes->len, &n);

		if (result != CURLE_OK && result != CURLE_AGAIN)
			return error_msg(err, ECONNRESET, "write to the API server: %s",
					 kube_http_cause(&remote->http, result));
		if (result == CURLE_AGAIN && await(remote, POLLOUT, err) < 0)
			return -ETIMEDOUT;
		buf_consume(bytes, n);
	}
	return 0;
}

/* A broken connection counts as an end. What has come by then tells whether it was too early. */
static int receive(struct remote *remote, struct buf *out, struct error *err)
{
	uint8_t *room = buf_reserve(out, READ_SIZE);
	CURLcode result;
	size_t n = 0;

	if (!room)
		return error_oom(err);
	while ((result = curl_easy_recv(remote->http.easy, room, READ_SIZE, &n)) == CURLE_AGAIN)
		if (await(remote, POLLIN, err) < 0)
			return -ETIMEDOUT;
	remote->ended = result != CURLE_OK || n == 0;
	buf_commit(out, remote->ended ? 0 : n);
	return 0;
}

/* ---- The upgrade ---- */

static int add_parameter(CURLU *url, const char *name, const char *value)
{
	auto_free char *pair = text_format("%s=%s", name, value);

	if (!pair || curl_url_set(url, CURLUPART_QUERY, pair, CURLU_APPENDQUERY | CURLU_URLENCODE))
		return -ENOMEM;
	return 0;
}

static int write_request(const struct remote *remote, const char *server, const char *path,
			 const char *container, const char *const *argv, const char *key,
			 struct buf *out)
{
	auto_free char *address = text_format("%s%s?stdout=true&stderr=true", server, path);
	auto_with(curl_free) char *whole_path = NULL, *query = NULL;
	auto_with(curl_url_cleanup) CURLU *url = curl_url();
	const char *host = server + strlen("https://");
	int r;

	if (!address || !url || curl_url_set(url, CURLUPART_URL, address, 0))
		return -ENOMEM;
	for (r = add_parameter(url, "container", container); r == 0 && *argv; argv++)
		r = add_parameter(url, "command", *argv);
	if (r < 0 || curl_url_get(url, CURLUPART_PATH, &whole_path, 0) ||
	    curl_url_get(url, CURLUPART_QUERY, &query, 0))
		return -ENOMEM;

	r = buf_printf(out,
		       "GET %s?%s HTTP/1.1\r\nHost: %.*s\r\nUser-Agent: sunaba/" SUNABA_VERSION
		       "\r\n"
		       "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
		       "Sec-WebSocket-Protocol: " CHANNELS_PROTOCOL "\r\nSec-WebSocket-Key: %s\r\n",
		       whole_path, query, (int)strcspn(host, "/"), host, key);
	for (const struct curl_slist *line = remote->http.headers; r == 0 && line;
	     line = line->next)
		if (text_after(line->data, "Authorization:"))
			r = buf_printf(out, "%s\r\n", line->data);
	return r < 0 ? r : buf_printf(out, "\r\n");
}

/* Its body is a short Status, which is found whether or not it is chunked. */
static int read_refusal(struct remote *remote, long status, struct buf *body, struct error *err)
{
	remote->patience_s = REFUSAL_SILENCE_S; /* there may be none */
	for (;;) {
		struct span text = buf_span(body);
		const uint8_t *first = text.len ? memchr(text.ptr, '{', text.len) : NULL;
		const uint8_t *last =
			first ? memrchr(first, '}', text.ptr + text.len - first) : NULL;

		if (last)
			return cluster_refusal(status, SPAN(first, last + 1 - first), err);
		if ((text.len > 0 && !first) || text.len > MAX_REFUSAL || remote->ended ||
		    receive(remote, body, err) < 0)
			return cluster_refusal(status, buf_span(body), err);
	}
}

static int read_answer(struct remote *remote, const char *key, struct error *err)
{
	auto_buf struct buf input = { 0 };
	struct upgrade_answer answer;
	int r;

	do {
		r = receive(remote, &input, err);
		if (r < 0)
			return r;
		r = channels_parse_upgrade(buf_span(&input), key, &answer);
	} while (r == 0 && !remote->ended);
	if (r <= 0)
		return error_msg(err, EPROTO,
				 "the API server did not open a WebSocket: is a proxy in the way?");
	if (answer.status == 101)
		return channels_feed(&remote->channels, answer.rest, err);
	buf_consume(&input, input.len - answer.rest.len);
	return read_refusal(remote, answer.status, &input, err);
}

int remote_start(const struct cluster *cluster, const struct target *target,
		 const char *const *argv, struct remote **ret, struct error *err)
{
	auto_with(remote_free) struct remote *remote = calloc(1, sizeof(*remote));
	auto_buf struct buf request = { .secret = true };
	const char *server = cluster->config->server;
	char path[KUBE_PATH_SIZE], key[32];
	uint8_t nonce[16];
	CURLcode result;
	int r = cluster_path(cluster, &target_pods, kube_name(target->pod), "/exec", path, err);

	if (r < 0)
		return r;
	if (RAND_bytes(nonce, sizeof(nonce)) != 1)
		return error_msg(err, EIO, "there are no random bytes");
	EVP_EncodeBlock((uint8_t *)key, nonce, sizeof(nonce));
	if (!remote || channels_init(&remote->channels) < 0 ||
	    kube_http_prepare(&remote->http, cluster->config, path, 0) < 0)
		return error_oom(err);

	remote->patience_s = SILENCE_S;
	curl_easy_setopt(remote->http.easy, CURLOPT_CONNECT_ONLY, 1L);
	result = curl_easy_perform(remote->http.easy);
	if (result != CURLE_OK)
		return error_msg(err, ECONNABORTED, "reach %s: %s", server,
				 kube_http_cause(&remote->http, result));
	if (write_request(remote, server, path, json_text(target->container, "name"), argv, key,
			  &request) < 0)
		return error_oom(err);
	r = send_all(remote, &request, err) ?: read_answer(remote, key, err);
	if (r == 0)
		*ret = take_ptr(&remote);
	return r;
}

/* ---- Output ---- */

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

static int finish(struct remote *remote, struct error *err)
{
	int status = channels_exit_status(&remote->channels, err);

	tell_errors(remote, true);
	if (status > 0)
		return error_msg(err, EREMOTEIO, "the command in the sandbox failed with status %d",
				 status);
	return status;
}

int remote_read(struct remote *remote, struct span *ret, struct error *err)
{
	struct channels *channels = &remote->channels;
	auto_buf struct buf input = { 0 };
	int r = 0;

	buf_consume(&channels->out, remote->handed_out);
	while (r == 0 && channels->out.len == 0 && !remote->ended && !channels->closed) {
		buf_consume(&input, input.len);
		r = receive(remote, &input, err) ?: channels_feed(channels, buf_span(&input), err);
		tell_errors(remote, false);
		/* Only answers to a ping or a close. If they fail, the next read tells. */
		send_all(remote, &channels->to_send, NULL);
	}
	if (r == 0 && channels->out.len == 0)
		r = finish(remote, err);
	if (r < 0)
		return r;
	remote->handed_out = channels->out.len;
	*ret = buf_span(&channels->out);
	return 0;
}
