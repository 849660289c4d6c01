#include "lib/channel.h"

#include "lib/json_guard.h"
#include "lib/text.h"

#include <arpa/inet.h>
#include <utlist.h>

#define HEADER_SIZE 8
/* Of the replies that take no memory to build. */
#define MAX_SHORT_REPLY 96

struct open_call {
	json_int_t id;
	channel_reply_fn *fn;
	void *ctx;
	struct open_call *prev, *next;
};

struct channel {
	struct stream *stream;
	const struct channel_handler *handler;
	void *ctx;
	size_t max_message;
	struct open_call *calls;
	json_int_t last_id;
	bool closed, closing, freed;
};

ssize_t channel_decode(struct span bytes, size_t max_message, json_t **ret_body, size_t *ret_n_fds,
		       struct error *err)
{
	auto_json json_t *body = NULL;
	unsigned n_failures = json_failures();
	uint32_t len, version, n_fds;
	struct span text;

	if (!span_take_be(&bytes, 4, &len) || !span_take_be(&bytes, 2, &version) ||
	    !span_take_be(&bytes, 2, &n_fds))
		return 0;
	if (version != CHANNEL_VERSION)
		return error_msg(err, EPROTO, "the peer speaks version %u of the protocol, not %u",
				 version, CHANNEL_VERSION);
	if (len > max_message || n_fds > STREAM_MAX_FDS)
		return error_msg(err, EMSGSIZE, "a message of %u bytes and %u descriptors", len,
				 n_fds);
	if (!span_take(&bytes, len, &text))
		return 0;

	/* jansson's own message quotes the input, which may hold a credential. */
	body = json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
	if (json_failures() != n_failures)
		return error_oom(err);
	if (!json_text(body, "type"))
		return error_msg(err, EPROTO, "a message that is not a JSON object with a type");
	*ret_body = take_ptr(&body);
	*ret_n_fds = n_fds;
	return HEADER_SIZE + (ssize_t)len;
}

static void finish_call(struct channel *channel, struct open_call *call, struct message *reply,
			const struct error *failure)
{
	struct open_call copy = *call;

	DL_DELETE(channel->calls, call);
	free(call);
	copy.fn(copy.ctx, reply, failure);
}

static void take_reply(struct channel *channel, struct message *reply)
{
	const char *cause = json_text(reply->body, "error");
	struct open_call *call;
	struct error failure;

	DL_SEARCH_SCALAR(channel->calls, call, id, reply->id);
	if (!call)
		return;
	if (cause)
		error_msg(&failure, EREMOTEIO, "%s", cause);
	finish_call(channel, call, cause ? NULL : reply, cause ? &failure : NULL);
}

static ssize_t on_input(void *ctx, struct span bytes, struct error *err)
{
	struct channel *channel = ctx;
	auto_json json_t *body = NULL;
	struct message message = { 0 };
	ssize_t len = channel_decode(bytes, channel->max_message, &body, &message.n_fds, err);
	int r = 0;

	/* A call is taken only when there is room to answer it. */
	if (len == -ENOMEM || (len > 0 && stream_reserve(channel->stream, MAX_SHORT_REPLY) < 0)) {
		stream_back_off(channel->stream);
		return 0;
	}
	if (len <= 0)
		return len;
	message.body = body;
	message.type = json_text(body, "type");
	message.id = json_int(body, "id");
	for (size_t i = 0; i < STREAM_MAX_FDS; i++) {
		message.fds[i] = i < message.n_fds ? stream_take_fd(channel->stream) : -1;
		if (i < message.n_fds && message.fds[i] < 0)
			r = error_msg(err, EPROTO, "a message came without its descriptors");
	}

	if (r == 0 && text_equal(message.type, "reply"))
		take_reply(channel, &message);
	else if (r == 0)
		r = channel->handler->message(channel->ctx, &message, err);

	for (size_t i = 0; i < STREAM_MAX_FDS; i++)
		close_fd(&message.fds[i]);
	if (r == 0 && message.again) {
		stream_back_off(channel->stream);
		return 0;
	}
	return r < 0 ? r : len;
}

static void on_closed(void *ctx, const struct error *why)
{
	struct channel *channel = ctx;

	channel->closed = channel->closing = true;
	while (channel->calls && !channel->freed)
		finish_call(channel, channel->calls, NULL, why);
	channel->closing = false;
	if (channel->freed)
		channel_free(channel);
	else
		channel->handler->closed(channel->ctx, why);
}

static const struct stream_handler stream_handler = {
	.input = on_input,
	.closed = on_closed,
	.max_input = HEADER_SIZE + CHANNEL_MAX_MESSAGE,
	.max_output = 16 * CHANNEL_MAX_MESSAGE,
	.secret = true,
	.takes_fds = true,
};

struct channel *channel_new(int fd, const struct channel_handler *handler, void *ctx)
{
	auto_free struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel) {
		close(fd);
		return NULL;
	}
	channel->handler = handler;
	channel->ctx = ctx;
	channel->max_message = CHANNEL_MAX_MESSAGE;
	channel->stream = stream_new(fd, &stream_handler, channel);
	return channel->stream ? take_ptr(&channel) : NULL;
}

void channel_free(struct channel *channel)
{
	struct open_call *call, *next;

	if (!channel)
		return;
	channel->freed = true;
	if (channel->closing)
		return;
	DL_FOREACH_SAFE(channel->calls, call, next)
		free(call);
	stream_free(channel->stream);
	free(channel);
}

struct stream *channel_stream(struct channel *channel)
{
	return channel->stream;
}

void channel_set_limit(struct channel *channel, size_t max_message)
{
	channel->max_message = max_message;
}

static int encode(struct buf *frame, const char *type, json_int_t id, json_t *body, size_t n_fds,
		  struct error *err)
{
	/* A shallow copy, since the caller may still hold the object. */
	auto_json json_t *object = json_copy(body);
	uint32_t len;

	if (json_object_set_new(object, "type", json_string(type)) < 0 ||
	    (id && json_object_set_new(object, "id", json_integer(id)) < 0) ||
	    buf_append_be(frame, 4, 0) < 0 || buf_append_be(frame, 2, CHANNEL_VERSION) < 0 ||
	    buf_append_be(frame, 2, n_fds) < 0 || json_append_to(frame, object) < 0)
		return error_set(err, ENOMEM, "build a \"%s\" message", type);
	if (frame->len - HEADER_SIZE > CHANNEL_MAX_MESSAGE)
		return error_set(err, EMSGSIZE, "build a \"%s\" message", type);
	len = htonl(frame->len - HEADER_SIZE);
	memcpy(frame->data, &len, sizeof(len));
	return 0;
}

/* Returns -ENOMEM if nothing was sent. Any other failure closes the channel. */
static int transmit(struct channel *channel, const char *type, json_int_t id, json_t *body,
		    const int *fds, size_t n_fds)
{
	auto_buf struct buf frame = { .secret = true };
	struct error err;
	int r = encode(&frame, type, id, body, n_fds, &err);

	json_decref(body);
	if (r == 0)
		return stream_try_write(channel->stream, buf_span(&frame), fds, n_fds);
	if (r == -ENOMEM)
		return r;
	stream_fail(channel->stream, &err);
	return 0;
}

/* Where the peer must not go on as if nothing had been meant for it. */
static void close_for_memory(struct channel *channel, const char *type)
{
	struct error err;

	error_set(&err, ENOMEM, "build a \"%s\" message", type);
	stream_fail(channel->stream, &err);
}

void channel_send(struct channel *channel, const char *type, json_t *body, const int *fds,
		  size_t n_fds)
{
	if (transmit(channel, type, 0, body, fds, n_fds) < 0)
		close_for_memory(channel, type);
}

int channel_send_encoded(struct channel *channel, struct span message)
{
	const uint32_t header[] = { htonl(message.len), htonl(CHANNEL_VERSION << 16) };

	if (stream_reserve(channel->stream, sizeof(header) + message.len) < 0)
		return -ENOMEM;
	stream_write(channel->stream, SPAN(header, sizeof(header)));
	stream_write(channel->stream, message);
	return 0;
}

static void reply_shortly(struct channel *channel, json_int_t id, const char *fields)
{
	char text[MAX_SHORT_REPLY - HEADER_SIZE];

	text_print(text, sizeof(text), "{\"type\":\"reply\",\"id\":%lld%s}", id, fields);
	if (channel_send_encoded(channel, span_from(text)) < 0)
		close_for_memory(channel, "reply");
}

void channel_acknowledge(struct channel *channel, json_int_t id)
{
	reply_shortly(channel, id, "");
}

void channel_reply(struct channel *channel, json_int_t id, json_t *body, const int *fds,
		   size_t n_fds)
{
	if (transmit(channel, "reply", id, body, fds, n_fds) < 0)
		reply_shortly(channel, id, ",\"error\":\"out of memory\"");
}

void channel_reply_error(struct channel *channel, json_int_t id, const char *cause)
{
	channel_reply(channel, id, json_pack("{so}", "error", json_escaped(span_from(cause))), NULL,
		      0);
}

int channel_call(struct channel *channel, const char *type, json_t *body, const int *fds,
		 size_t n_fds, channel_reply_fn *fn, void *ctx)
{
	struct open_call *call = channel->closed ? NULL : malloc(sizeof(*call));

	if (!call) {
		json_decref(body);
		return channel->closed ? -ECONNRESET : -ENOMEM;
	}
	*call = (struct open_call){ .id = ++channel->last_id, .fn = fn, .ctx = ctx };
	if (transmit(channel, type, call->id, body, fds, n_fds) < 0) {
		free(call);
		return -ENOMEM;
	}
	DL_APPEND(channel->calls, call);
	return 0;
}

void channel_cancel(struct channel *channel, const void *ctx)
{
	struct open_call *call, *next;

	DL_FOREACH_SAFE(channel->calls, call, next) {
		if (call->ctx == ctx) {
			DL_DELETE(channel->calls, call);
			free(call);
		}
	}
}
