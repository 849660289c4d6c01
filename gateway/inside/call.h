/*
 * One of the calls that an SDK makes to envd: a request, and the session that answers it. Whichever
 * of the two is slower holds the other back, and the end of the request ends the session.
 */
#pragma once

#include "gateway/line.h"

struct call;

/*
 * All but `done` are optional. Each may end the request, or return a negative errno to have it
 * failed, but not both.
 */
struct call_kind {
	/* Of the state, which begins with the call. Zero is for the call alone. */
	size_t size;
	void (*release)(struct call *call);

	int (*message)(struct call *call, const char *type, json_t *message, struct error *err);
	int (*output)(struct call *call, enum session_kind kind, struct span bytes,
		      struct error *err);
	int (*done)(struct call *call, json_t *message, struct error *err);
	/* The failure is in *err. Returning its code lets it stand. */
	int (*failed)(struct call *call, struct error *err);

	/* More of the body has come, or its end, or the session has room again. */
	int (*feed)(struct call *call, struct error *err);
};

struct call {
	const struct call_kind *kind;
	struct request *request;
	struct line *line; /* NULL between sessions */
	bool is_open;
	json_t *user;
	uint64_t timeout_ms; /* 0 for none */

	/* What `feed` has not yet consumed. */
	struct buf body;
	bool body_is_complete;
};

/* Makes the request's state, reads the headers that any call may have, and starts the deadline. */
int call_start(struct request *request, const struct call_kind *kind, struct error *err);
/* Starts a session as the call's user. The fields stay the caller's. */
int call_open(struct call *call, const char *operation, json_t *fields, struct error *err);

/* Writes to the client, and holds the session back while that is behind. */
void call_write(struct call *call, struct span bytes);
/* The same for a message of a Connect stream, which it takes. The first sends the head. */
int call_write_message(struct call *call, json_t *message, struct error *err);
/* Ends, as a stream that has not failed. */
int call_end_stream(struct call *call, struct error *err);

#define call_nonsense(err) error_msg(err, EIO, "the sandbox's agent gave a malformed answer")
