#include "gateway/console/socket.h"

#include <wslay/wslay.h>

static bool offers(const struct http_fields *fields, const char *subprotocol)
{
	for (size_t i = 0; i < fields->len; i++) {
		struct span list = fields->items[i].value, member;

		if (!http_equal(fields->items[i].name, "sec-websocket-protocol"))
			continue;
		while (list.len > 0 && (span_take_until(&list, ',', &member) ||
					span_take(&list, list.len, &member)))
			if (span_equal(http_trim(member), span_from(subprotocol)))
				return true;
	}
	return false;
}

static bool has_value(const struct http_fields *fields, const char *name, const char *value)
{
	struct span found;

	return http_find_field(fields, name, &found) == 1 && http_equal(found, value);
}

int socket_accept(const struct http_request *request, const char *subprotocol,
		  char out[WEBSOCKET_ACCEPT_LEN + 1], struct error *err)
{
	const struct http_fields *fields = &request->message.fields;
	struct span key;

	if (request->message.is_1_0 || http_has_body(&request->message) ||
	    !has_value(fields, "upgrade", "websocket") ||
	    http_find_field(fields, "sec-websocket-key", &key) != 1 ||
	    key.len != WEBSOCKET_KEY_LEN || !offers(fields, subprotocol))
		return error_msg(err, EINVAL, "this takes a WebSocket with the subprotocol %s",
				 subprotocol);
	if (!has_value(fields, "sec-websocket-version", SOCKET_VERSION))
		return error_msg(err, EPROTONOSUPPORT,
				 "the WebSocket's version must be " SOCKET_VERSION);
	if (websocket_key_answer(key, out) < 0)
		return error_msg(err, EIO, "the digest of a WebSocket's key failed");
	return 0;
}

static ssize_t on_receive(wslay_event_context_ptr frames, uint8_t *out, size_t len,
			  UNUSED int flags, void *ctx)
{
	struct socket *socket = ctx;
	struct span piece = { 0 };

	if (socket->input.len == 0 || socket->failure) {
		wslay_event_set_error(frames, WSLAY_ERR_WOULDBLOCK);
		return -1;
	}
	span_take(&socket->input, len < socket->input.len ? len : socket->input.len, &piece);
	memcpy(out, piece.ptr, piece.len);
	return (ssize_t)piece.len;
}

static ssize_t on_send(wslay_event_context_ptr frames, const uint8_t *data, size_t len,
		       UNUSED int flags, void *ctx)
{
	struct socket *socket = ctx;

	if (buf_append(&socket->output, SPAN(data, len)) == 0)
		return (ssize_t)len;
	/* With no error set, wslay takes -1 for a full socket and holds the message back. */
	wslay_event_set_error(frames, WSLAY_ERR_CALLBACK_FAILURE);
	return -1;
}

/* wslay keeps a record of each fragment, and its limit on a message counts no empty ones. */
static void on_frame(UNUSED wslay_event_context_ptr frames,
		     const struct wslay_event_on_frame_recv_start_arg *frame, void *ctx)
{
	struct socket *socket = ctx;

	if (!frame->fin && frame->payload_length == 0 && !socket->failure)
		socket->failure = error_msg(socket->err, EPROTO, "a fragment is empty");
}

static void on_message(UNUSED wslay_event_context_ptr frames,
		       const struct wslay_event_on_msg_recv_arg *message, void *ctx)
{
	struct socket *socket = ctx;

	if (!wslay_is_ctrl_frame(message->opcode) && !socket->failure)
		socket->failure =
			socket->message(socket->ctx, message->opcode == WSLAY_TEXT_FRAME,
					SPAN(message->msg, message->msg_length), socket->err);
}

int socket_init(struct socket *socket)
{
	static const struct wslay_event_callbacks callbacks = {
		.recv_callback = on_receive,
		.send_callback = on_send,
		.on_frame_recv_start_callback = on_frame,
		.on_msg_recv_callback = on_message,
	};
	wslay_event_context_ptr frames;

	/* When it fails, it may leave a pointer to what it has freed. */
	if (wslay_event_context_server_init(&frames, &callbacks, socket) != 0)
		return -ENOMEM;
	socket->frames = frames;
	wslay_event_config_set_max_recv_msg_length(socket->frames, SOCKET_MAX_MESSAGE);
	return 0;
}

void socket_done(struct socket *socket)
{
	wslay_event_context_free(take_ptr(&socket->frames));
	buf_done(&socket->output);
}

static int flush(struct socket *socket, int queued)
{
	if (queued == WSLAY_ERR_NO_MORE_MSG)
		return -ESHUTDOWN;
	return queued != 0 || wslay_event_send(socket->frames) != 0 ? -ENOMEM : 0;
}

int socket_feed(struct socket *socket, struct span bytes, struct error *err)
{
	socket->input = bytes;
	socket->err = err;
	if (flush(socket, wslay_event_recv(socket->frames)) < 0)
		return error_oom(err);
	if (socket->failure)
		return socket->failure;
	if (!wslay_event_want_read(socket->frames))
		return error_msg(err, ESHUTDOWN, "the WebSocket is closed");
	return 0;
}

static int send_frame(struct socket *socket, uint8_t opcode, struct span bytes)
{
	struct wslay_event_msg message = { opcode, bytes.ptr, bytes.len };

	return flush(socket, wslay_event_queue_msg(socket->frames, &message));
}

int socket_send(struct socket *socket, bool is_text, struct span bytes)
{
	return send_frame(socket, is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, bytes);
}

int socket_ping(struct socket *socket)
{
	return send_frame(socket, WSLAY_PING, SPAN(NULL, 0));
}

int socket_close(struct socket *socket)
{
	return flush(socket,
		     wslay_event_queue_close(socket->frames, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0));
}
