#include "cli/kube/channels.h"

#include "lib/kube/value.h"
#include "lib/text.h"
#include "lib/websocket_key.h"

#include <openssl/rand.h>
#include <strings.h>
#include <sys/param.h>
#include <wslay/wslay.h>

#define MAX_HEAD (64 << 10)
#define MAX_STATUS (64 << 10)
#define MAX_SENT_MESSAGE (128 << 10)
#define PORT_GREETING 2

enum {
	UNKNOWN = -1,
	STDIN,
	STDOUT,
	STDERR,
	STATUS,
};

enum {
	PORT_DATA,
	PORT_ERROR
};

static ssize_t on_receive(wslay_event_context_ptr socket, uint8_t *out, size_t len,
			  UNUSED int flags, void *ctx)
{
	struct channels *channels = ctx;
	struct span piece = { 0 };

	if (channels->input.len == 0) {
		wslay_event_set_error(socket, WSLAY_ERR_WOULDBLOCK);
		return -1;
	}
	span_take(&channels->input, len < channels->input.len ? len : channels->input.len, &piece);
	memcpy(out, piece.ptr, piece.len);
	return (ssize_t)piece.len;
}

static ssize_t on_send(UNUSED wslay_event_context_ptr socket, const uint8_t *data, size_t len,
		       UNUSED int flags, void *ctx)
{
	struct channels *channels = ctx;

	return buf_append(&channels->to_send, SPAN(data, len)) < 0 ? -1 : (ssize_t)len;
}

static int on_mask(UNUSED wslay_event_context_ptr socket, uint8_t *out, size_t len,
		   UNUSED void *ctx)
{
	return RAND_bytes(out, (int)len) == 1 ? 0 : -1;
}

static void on_frame(UNUSED wslay_event_context_ptr socket,
		     const struct wslay_event_on_frame_recv_start_arg *frame, void *ctx)
{
	struct channels *channels = ctx;

	channels->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
	if (!channels->in_control_frame && frame->opcode != WSLAY_CONTINUATION_FRAME)
		channels->channel = UNKNOWN;
}

static int deliver(struct channels *channels, struct span data)
{
	int channel = channels->channel;

	if (channels->forwards) {
		if (channel != PORT_DATA && channel != PORT_ERROR)
			return -EPROTO;
		while (channels->greeted[channel] < PORT_GREETING && span_take(&data, 1, NULL))
			channels->greeted[channel]++;
		channel = channel == PORT_DATA ? STDOUT : STATUS;
	}
	switch (channel) {
	case STDOUT:
		return buf_append(&channels->out, data);
	case STDERR:
		return buf_append(&channels->errors, data);
	case STATUS:
		if (channels->status.len + data.len > MAX_STATUS)
			return -EMSGSIZE;
		return buf_append(&channels->status, data);
	default:
		return -EPROTO;
	}
}

static void on_chunk(UNUSED wslay_event_context_ptr socket,
		     const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *ctx)
{
	struct span data = SPAN(chunk->data, chunk->data_length);
	struct channels *channels = ctx;
	uint32_t channel;

	if (channels->in_control_frame || channels->failure)
		return;
	if (channels->channel == UNKNOWN && span_take_be(&data, 1, &channel))
		channels->channel = (int)channel;
	if (data.len > 0)
		channels->failure = deliver(channels, data);
}

int channels_init(struct channels *channels)
{
	static const struct wslay_event_callbacks callbacks = {
		.recv_callback = on_receive,
		.send_callback = on_send,
		.genmask_callback = on_mask,
		.on_frame_recv_start_callback = on_frame,
		.on_frame_recv_chunk_callback = on_chunk,
	};

	*channels = (struct channels){ .channel = UNKNOWN };
	if (wslay_event_context_client_init(&channels->socket, &callbacks, channels) != 0)
		return -ENOMEM;
	wslay_event_config_set_no_buffering(channels->socket, true);
	return 0;
}

void channels_done(struct channels *channels)
{
	wslay_event_context_free(take_ptr(&channels->socket));
	buf_done(&channels->out);
	buf_done(&channels->errors);
	buf_done(&channels->status);
	buf_done(&channels->to_send);
}

int channels_feed(struct channels *channels, struct span bytes, struct error *err)
{
	wslay_event_context_ptr socket = channels->socket;

	channels->input = bytes;
	if (wslay_event_recv(socket) != 0 || wslay_event_send(socket) != 0)
		return error_oom(err);
	channels->closed = wslay_event_get_close_received(socket);
	if (!channels->failure && !channels->closed && !wslay_event_want_read(socket))
		channels->failure = -EPROTO;
	if (channels->failure)
		return error_set(err, channels->failure, "read the API server's WebSocket");
	return 0;
}

static int send_message(struct channels *channels, uint8_t opcode, struct span bytes)
{
	struct wslay_event_msg message = { opcode, bytes.ptr, bytes.len };
	int r = wslay_event_queue_msg(channels->socket, &message);

	if (r == WSLAY_ERR_NO_MORE_MSG) /* it is closed, which the reader will find */
		return 0;
	return r == 0 && wslay_event_send(channels->socket) == 0 ? 0 : -ENOMEM;
}

int channels_send(struct channels *channels, struct span bytes)
{
	auto_buf struct buf message = { 0 };
	struct span piece;
	int r = 0;

	while (r == 0 && bytes.len > 0 &&
	       span_take(&bytes, MIN(bytes.len, MAX_SENT_MESSAGE), &piece)) {
		buf_consume(&message, message.len);
		if (buf_append_be(&message, 1, channels->forwards ? PORT_DATA : STDIN) < 0 ||
		    buf_append(&message, piece) < 0)
			return -ENOMEM;
		r = send_message(channels, WSLAY_BINARY_FRAME, buf_span(&message));
	}
	return r;
}

/* A ping makes traffic both ways, but only a message restarts the runtime's idle timer. */
int channels_ping(struct channels *channels)
{
	return send_message(channels, WSLAY_PING, span_from(""))
		       ?: send_message(channels, WSLAY_BINARY_FRAME, span_from(""));
}

int channels_exit_status(const struct channels *channels, struct error *err)
{
	auto_json json_t *status = kube_decode(buf_span(&channels->status));
	const json_t *cause = kube_find(json_at(status, "details", "causes"), "reason", "ExitCode");
	uint64_t code;

	if (channels->forwards && channels->status.len > 0)
		return error_msg(err, ECONNREFUSED, "%.*s", SPAN_ARG(buf_span(&channels->status)));
	if (channels->forwards)
		return 0;
	if (!status)
		return error_msg(err, ECONNRESET,
				 "the connection ended before the command did: try again");
	if (text_equal(json_text(status, "status"), "Success"))
		return 0;
	if (text_to_uint(span_from(json_text(cause, "message") ?: ""), UINT8_MAX, &code) == 0 &&
	    code > 0)
		return (int)code;
	return error_msg(err, ENOEXEC, "%s", json_text(status, "message") ?: "the command failed");
}

static bool has_header(struct span head, const char *name, const char *value)
{
	struct span line, found;

	while (span_take_until(&head, '\n', &line)) {
		if (!span_take_until(&line, ':', &found) || found.len != strlen(name) ||
		    strncasecmp((const char *)found.ptr, name, found.len) != 0)
			continue;
		while (line.len > 0 && line.ptr[0] == ' ')
			span_take(&line, 1, NULL);
		return span_take_until(&line, '\r', &found) && span_equal(found, span_from(value));
	}
	return false;
}

static bool accepts(struct span head, const char *key)
{
	char expected[WEBSOCKET_ACCEPT_LEN + 1];

	return websocket_key_answer(span_from(key), expected) == 0 &&
	       has_header(head, "Sec-WebSocket-Accept", expected) &&
	       has_header(head, "Sec-WebSocket-Protocol", CHANNELS_PROTOCOL);
}

int channels_parse_upgrade(struct span bytes, const char *key, struct upgrade_answer *ret)
{
	const uint8_t *end = bytes.len ? memmem(bytes.ptr, bytes.len, "\r\n\r\n", 4) : NULL;
	struct span head, version, code;
	uint64_t status;

	if (!end)
		return bytes.len > MAX_HEAD ? -EPROTO : 0;
	if (!span_take(&bytes, end + 4 - bytes.ptr, &head) ||
	    !span_take_until(&head, ' ', &version) || !span_take(&head, 3, &code) ||
	    text_to_uint(code, 999, &status) < 0 || (status == 101 && !accepts(head, key)))
		return -EPROTO;
	*ret = (struct upgrade_answer){ (long)status, bytes };
	return 1;
}
