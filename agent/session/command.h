/* A process that a session has started. It lasts until it has ended and its output has gone out. */
#pragma once

#include "agent/session/client.h"

#include <sys/types.h>

struct command;

/* A client's tie to a command. The client is woken when input may have room, or the command goes.
 */
struct follower {
	struct client *client;
	bool listens;		 /* it gets `started`, the output, and `done` or `failed` */
	struct command *command; /* NULL once that is gone */
	struct follower *prev, *next;
};

int command_start(const struct request *request, struct command **ret, struct error *err);
/* The one that runs with the request's `pid` or `tag`. */
int command_find(const struct request *request, struct command **ret, struct error *err);
/* The fields of the next `command` message, or NULL at the end. *cursor is 0 at first. */
json_t *commands_describe(const struct container *container, uint64_t *cursor);

void command_follow(struct command *command, struct follower *follower);
void command_leave(struct follower *follower);
/* A listener has room again. */
void command_offer_room(struct command *command);

/* What follows is for a command that has started, except for a signal. */
bool command_has_started(const struct command *command);
/* Returns how much its input took, or -EPIPE. */
ssize_t command_write(struct command *command, struct span bytes);
/* Does nothing to a terminal, whose input has no end of its own. */
void command_close_input(struct command *command);
int command_resize(struct command *command, const json_t *fields, struct error *err);
/* SIGKILL takes its descendants too. Does nothing after the exit. */
int command_signal(struct command *command, int signal, bool group, struct error *err);

void commands_note_exit(pid_t pid, int wait_status);
void commands_forget(const struct container *container);
