/*
 * libcurl makes the connection, with its TLS and any proxy. Debian 12's has no WebSocket, so the
 * upgrade is written here.
 */
#include "cli/kube/upgrade.h"

#include "cli/kube/channels.h"
#include "lib/kube/kinds.h"
#include "lib/version.h"
#include "lib/websocket_key.h"

#include <poll.h>

#define SILENCE_S 60
#define REFUSAL_SILENCE_S 2
#define READ_SIZE (64 << 10)
#define MAX_REFUSAL (64 << 10)

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)

struct upgrade {
	struct kube_http *http;
	struct buf *input;
	char key[WEBSOCKET_KEY_LEN + 1];
	int patience_s;
	bool ended;
};

static int await(const struct upgrade *upgrade, short event, struct error *err)
{
	struct pollfd socket = { .fd = -1, .events = event };

	curl_easy_getinfo(upgrade->http->easy, CURLINFO_ACTIVESOCKET, &socket.fd);
	if (poll(&socket, 1, upgrade->patience_s * 1000) == 0)
		return error_msg(err, ETIMEDOUT, "the API server is silent for %d s: try again",
				 upgrade->patience_s);
	return 0;
}

static int send_all(const struct upgrade *upgrade, struct span bytes, struct error *err)
{
	while (bytes.len > 0) {
		size_t n = 0;
		CURLcode result = curl_easy_send(upgrade->http->easy, bytes.ptr, bytes.len, &n);

		if (result != CURLE_OK && result != CURLE_AGAIN)
			return error_msg(err, ECONNRESET, "write to the API server: %s",
					 kube_http_cause(upgrade->http, result));
		if (result == CURLE_AGAIN && await(upgrade, POLLOUT, err) < 0)
			return -ETIMEDOUT;
		span_take(&bytes, n, NULL);
	}
	return 0;
}

/* A broken connection counts as an end. What has come by then tells whether it was too early. */
static int receive(struct upgrade *upgrade, struct error *err)
{
	uint8_t *room = buf_reserve(upgrade->input, READ_SIZE);
	CURLcode result;
	size_t n = 0;

	if (!room)
		return error_oom(err);
	while ((result = curl_easy_recv(upgrade->http->easy, room, READ_SIZE, &n)) == CURLE_AGAIN)
		if (await(upgrade, POLLIN, err) < 0)
			return -ETIMEDOUT;
	upgrade->ended = result != CURLE_OK || n == 0;
	buf_commit(upgrade->input, upgrade->ended ? 0 : n);
	return 0;
}

static int write_request(const struct upgrade *upgrade, const char *server, const char *path,
			 const struct strv *parameters, struct buf *out)
{
	auto_free char *address = text_format("%s%s", server, path);
	auto_with(curl_free) char *whole_path = NULL, *query = NULL;
	auto_with(curl_url_cleanup) CURLU *url = curl_url();
	const char *host = server + strlen("https://");
	int r;

	if (!address || !url || parameters->failed || curl_url_set(url, CURLUPART_URL, address, 0))
		return -ENOMEM;
	for (size_t i = 0; i < parameters->len; i++)
		if (curl_url_set(url, CURLUPART_QUERY, parameters->items[i],
				 CURLU_APPENDQUERY | CURLU_URLENCODE))
			return -ENOMEM;
	if (curl_url_get(url, CURLUPART_PATH, &whole_path, 0) ||
	    curl_url_get(url, CURLUPART_QUERY, &query, 0))
		return -ENOMEM;

	r = buf_printf(out,
		       "GET %s?%s HTTP/1.1\r\nHost: %.*s\r\nUser-Agent: %s\r\n"
		       "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
		       "Sec-WebSocket-Protocol: " CHANNELS_PROTOCOL "\r\nSec-WebSocket-Key: %s\r\n",
		       whole_path, query, (int)strcspn(host, "/"), host, SUNABA_USER_AGENT,
		       upgrade->key);
	for (const struct curl_slist *line = upgrade->http->headers; r == 0 && line;
	     line = line->next)
		if (text_after(line->data, "Authorization:") ||
		    text_after(line->data, "Impersonate-"))
			r = buf_printf(out, "%s\r\n", line->data);
	return r < 0 ? r : buf_printf(out, "\r\n");
}

/* Its body is a short Status, which is found whether or not it is chunked. */
static int read_refusal(struct upgrade *upgrade, long status, struct error *err)
{
	upgrade->patience_s = REFUSAL_SILENCE_S; /* there may be none */
	for (;;) {
		struct span text = buf_span(upgrade->input);
		const uint8_t *first = text.len ? memchr(text.ptr, '{', text.len) : NULL;
		const uint8_t *last =
			first ? memrchr(first, '}', text.ptr + text.len - first) : NULL;

		if (last)
			return cluster_refusal(status, SPAN(first, last + 1 - first), err);
		if ((text.len > 0 && !first) || text.len > MAX_REFUSAL || upgrade->ended ||
		    receive(upgrade, err) < 0)
			return cluster_refusal(status, buf_span(upgrade->input), err);
	}
}

static int read_answer(struct upgrade *upgrade, struct error *err)
{
	struct upgrade_answer answer;
	int r;

	do {
		r = receive(upgrade, err);
		if (r < 0)
			return r;
		r = channels_parse_upgrade(buf_span(upgrade->input), upgrade->key, &answer);
	} while (r == 0 && !upgrade->ended);
	if (r <= 0)
		return error_msg(err, EPROTO,
				 "the API server did not open a WebSocket: is a proxy in the way?");
	buf_consume(upgrade->input, upgrade->input->len - answer.rest.len);
	return answer.status == 101 ? 0 : read_refusal(upgrade, answer.status, err);
}

int upgrade_connect(const struct cluster *cluster, const struct target *target,
		    const char *subresource, const struct strv *parameters, struct kube_http *http,
		    struct buf *early, struct error *err)
{
	struct upgrade upgrade = { .http = http, .input = early, .patience_s = SILENCE_S };
	auto_buf struct buf request = { .secret = true };
	const char *server = cluster->config->server;
	char path[KUBE_PATH_SIZE];
	CURLcode result;
	int r = cluster_path(cluster, &kube_pods, kube_name(target->pod), subresource, path, err);

	if (r < 0)
		return r;
	if (websocket_key_generate(upgrade.key) < 0)
		return error_msg(err, EIO, "there are no random bytes");
	r = cluster_prepare(cluster, http, path, 0, err);
	if (r < 0)
		return r;

	curl_easy_setopt(http->easy, CURLOPT_CONNECT_ONLY, 1L);
	curl_easy_setopt(http->easy, CURLOPT_BUFFERSIZE, (long)READ_SIZE);
	result = curl_easy_perform(http->easy);
	if (result != CURLE_OK)
		return cluster_unreachable(cluster, http, result, err);
	if (write_request(&upgrade, server, path, parameters, &request) < 0)
		return error_oom(err);
	return send_all(&upgrade, buf_span(&request), err) ?: read_answer(&upgrade, err);
}
