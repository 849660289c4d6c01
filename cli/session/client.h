/*
 * The client's end of a session (docs/sessions.md). All that it hands out comes from the guest.
 * Whatever waits fails with EINTR once interrupt_signal() has noted one.
 */
#pragma once

#include "cli/kube/remote.h"
#include "lib/session.h"

struct session;

/* Where sessions lead, and as whom. It only borrows. */
struct place {
	const struct cluster *cluster;
	const struct target *target;
	const char *user; /* NULL for the container's */
};

/* Both take the reference to the fields, as from json_pack(). */
int session_open(const struct place *place, const char *type, json_t *fields, struct session **ret,
		 struct error *err);
int session_tell(struct session *session, const char *type, json_t *fields, struct error *err);
/* The agent ends whatever is bound to the session. */
void session_free(struct session *session);
DEFINE_CLEANUP(struct session *, session_free)

/* ---- For a caller that polls ---- */

struct remote *session_remote(struct session *session);
/* Only queues. No bytes end the input. */
int session_queue(struct session *session, struct span bytes, struct error *err);
/*
 * Returns 1 with the next frame, which lasts until the next is taken, or 0 if none has come. The
 * agent's `failed` is an error, as is an end before its `done`.
 */
int session_take(struct session *session, const struct session_frame **ret, struct error *err);
bool session_frame_is(const struct session_frame *frame, const char *type);

/* ---- For one that waits ---- */

int session_next(struct session *session, const struct session_frame **ret, struct error *err);
/* The next data, or no bytes at `done`. */
int session_read(struct session *session, struct span *ret, struct error *err);
/* Sends some bytes, once there is room. Fails if the agent already has. */
int session_write(struct session *session, struct span bytes, struct error *err);
/* Ends the input, and gives a reference to `done` unless ret is NULL. */
int session_finish(struct session *session, json_t **ret, struct error *err);
/* A whole session that has no data. */
int session_call(const struct place *place, const char *type, json_t *fields, json_t **ret,
		 struct error *err);

/* Fails unless a request, which is JSON, can carry the text. */
int session_check_text(const char *text, struct error *err);
