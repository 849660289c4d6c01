/* QEMU's monitor. Commands run in the order given, and none waits for the one before. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

struct qmp;

/* Any of these may free the monitor. */
struct qmp_handler {
	void (*event)(void *ctx, const char *name, const json_t *data);
	/* A command failed. Success is silent. */
	void (*refused)(void *ctx, const struct error *why);
	void (*closed)(void *ctx, const struct error *why);
};

/* Takes the descriptor, also when it fails. */
struct qmp *qmp_new(int fd, const struct qmp_handler *handler, void *ctx);
void qmp_free(struct qmp *qmp);

/* Takes the reference to the arguments. A copy of fd, unless negative, goes with the command. */
void qmp_execute(struct qmp *qmp, const char *command, json_t *arguments, int fd);
/* The same, but the outcome goes to fn, which may be NULL, and not to the handler. */
typedef void qmp_reply_fn(void *ctx, const struct error *failure);
void qmp_call(struct qmp *qmp, const char *command, json_t *arguments, int fd, qmp_reply_fn *fn,
	      void *ctx);
void qmp_cancel(struct qmp *qmp, const void *ctx);
/* Whether a command has yet to be answered. */
bool qmp_busy(const struct qmp *qmp);
