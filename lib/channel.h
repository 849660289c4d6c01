/*
 * JSON messages between our own programs, over a unix socket or TLS. docs/protocols.md has the
 * framing and the messages. Any callback may free the channel.
 */
#pragma once

#include "lib/json.h"
#include "lib/stream.h"

/* A peer with another version is refused. Added fields and message types do not change it. */
#define CHANNEL_VERSION 1
#define CHANNEL_MAX_MESSAGE (4 << 20)

struct channel;

struct message {
	const char *type;
	json_t *body;		 /* the whole object; take a reference to keep it */
	json_int_t id;		 /* what channel_reply() needs; 0 if no reply is wanted */
	int fds[STREAM_MAX_FDS]; /* closed after the callback, unless taken with take_fd() */
	size_t n_fds;
	bool again; /* a handler that is short of memory sets it, if there are no descriptors */
};

struct channel_handler {
	/* A negative errno closes the channel. Unknown types should be ignored, or replied to. */
	int (*message)(void *ctx, struct message *message, struct error *err);
	/* The last callback, after each open call has failed. The owner still frees the channel. */
	void (*closed)(void *ctx, const struct error *why);
};

/* Exactly one of reply and failure is set. A failure is the peer's answer, or the channel's end. */
typedef void channel_reply_fn(void *ctx, struct message *reply, const struct error *failure);

/* Takes the descriptor, also when it fails. */
struct channel *channel_new(int fd, const struct channel_handler *handler, void *ctx);
/* Open calls are dropped without a callback. */
void channel_free(struct channel *channel);
DEFINE_CLEANUP(struct channel *, channel_free)

struct stream *channel_stream(struct channel *channel);
/* Lowers or restores the limit on incoming messages: for a peer that has yet to prove itself. */
void channel_set_limit(struct channel *channel, size_t max_message);

/*
 * These take the reference to body, an object, so json_pack() can be their argument. They send
 * copies of the descriptors. Short of memory, which a NULL body counts as, a call fails and a reply
 * becomes an error. After that in channel_send(), or any other failure, the channel closes later.
 */
void channel_send(struct channel *channel, const char *type, json_t *body, const int *fds,
		  size_t n_fds);
void channel_reply(struct channel *channel, json_int_t id, json_t *body, const int *fds,
		   size_t n_fds);
void channel_reply_error(struct channel *channel, json_int_t id, const char *cause);
/* An empty reply. From the call's own callback, it cannot become an error. */
void channel_acknowledge(struct channel *channel, json_int_t id);
/* A whole message that the caller has written as JSON. With -ENOMEM, none of it was sent. */
int channel_send_encoded(struct channel *channel, struct span message);
/* On success fn is called once, later, unless the call is cancelled or the channel freed. */
int channel_call(struct channel *channel, const char *type, json_t *body, const int *fds,
		 size_t n_fds, channel_reply_fn *fn, void *ctx);
/* Forgets every open call that has this context. */
void channel_cancel(struct channel *channel, const void *ctx);

/* Decodes one frame: returns its length, 0 if incomplete, or a negative errno. */
ssize_t channel_decode(struct span bytes, size_t max_message, json_t **ret_body, size_t *ret_n_fds,
		       struct error *err);
