/*
 * One session's stream. Nothing here calls back at once: a client does its work in a turn of its
 * own in the loop, so that it is never freed under a caller, and its frames leave together.
 */
#pragma once

#include "agent/session/request.h"

struct client;

/* Calls client_done() or client_continue(), or fails. The request lasts as long as the client. */
typedef int request_fn(struct client *client, const struct request *request, struct error *err);

/* A failure of either function ends the session. */
struct operation {
	/*
	 * Returns 1, or 0 to be offered the frame again in the next turn. Data may have been cut
	 * into smaller frames. NULL ignores all.
	 */
	int (*take)(void *ctx, const struct session_frame *frame, struct error *err);
	/* In each turn, after the frames. There is one whenever output has been taken. */
	int (*advance)(void *ctx, struct error *err);
	void (*free)(void *ctx);
};

int client_open(struct container *container, const char *exec_id, const Grpc__Process *exec,
		request_fn *begin, struct error *err);
/* From now on the client owns ctx, even if the request then fails. */
void client_continue(struct client *client, const struct operation *operation, void *ctx);
/* Asks for a turn. */
void client_wake(struct client *client);

/* How much more output it should be given for now. What follows does not enforce that. */
size_t client_room(const struct client *client);
/* These take the reference to the fields, and do nothing after the end. */
void client_say(struct client *client, const char *type, json_t *fields);
void client_send(struct client *client, enum session_kind kind, struct span bytes);
/* A whole frame that another has made. */
void client_relay(struct client *client, struct span frame);

/* Each ends the session. The first is for one whose last frame has been relayed. */
void client_end(struct client *client);
void client_done(struct client *client, json_t *fields);
void client_fail(struct client *client, const struct error *failure);
