/*
 * The frames of a session, by which the gateway and the CLI work inside a container.
 * docs/sessions.md has the protocol. Nothing here does I/O.
 */
#pragma once

#include "lib/guest.h"
#include "lib/json.h"

#include <sys/types.h>

/* Neither file exists. The agent serves an exec of the first, and the shim one of the second. */
#define SESSION_COMMAND CONTAINER_NOTICES "/session"
#define ASK_COMMAND CONTAINER_NOTICES "/ask"

#define SESSION_VERSION 1
#define SESSION_HEADER 4
#define SESSION_MAX_DATA (64 << 10)
#define SESSION_MAX_MESSAGE (1 << 20)
#define SESSION_MAX_FRAME (SESSION_HEADER + SESSION_MAX_MESSAGE)
/* The most input for a command that may be on its way, and not yet `taken`. */
#define SESSION_INPUT_WINDOW (256 << 10)
/* Where a node's daemon listens for the gateway. */
#define SESSION_NODE_PORT 8444

enum session_kind {
	SESSION_MESSAGE,
	SESSION_DATA,
	SESSION_ERRORS /* a command's standard error */
};

struct session_frame {
	enum session_kind kind;
	struct span bytes; /* points into the input */
	json_t *message;   /* of that kind only: an object with a `type` */
};

/* Returns the frame's length, 0 if it is incomplete, or a negative errno. */
ssize_t session_decode(struct span bytes, struct session_frame *ret, struct error *err);
void session_frame_done(struct session_frame *frame);
#define auto_frame __attribute__((cleanup(session_frame_done)))

/* Takes the reference to fields, an object, so json_pack() can be the argument. */
int session_append_message(struct buf *out, const char *type, json_t *fields);
/* As many frames as it takes. No bytes make the one empty frame that ends the input. */
int session_append_data(struct buf *out, enum session_kind kind, struct span bytes);

/* The fields of a `failed` message, and the way back. That returns the negative errno. */
json_t *session_failure_fields(const struct error *failure);
int session_failure(const json_t *message, struct error *err);

/* A JSON string of any bytes, with U+FFFD for each that is not UTF-8 or is NUL. */
json_t *session_text(struct span bytes);
