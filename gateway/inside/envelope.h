/*
 * The framing of the Connect protocol's streams: a byte of flags, four of length, big-endian, and
 * a message in JSON. No I/O.
 */
#pragma once

#include "lib/json.h"

#include <sys/types.h>

#define ENVELOPE_MEDIA_TYPE "application/connect+json"
#define ENVELOPE_HEADER 5
#define ENVELOPE_MAX_MESSAGE (1 << 20)

/* Reads one of a client's. Returns its length, 0 if it is incomplete, or a negative errno. */
ssize_t envelope_decode(struct span bytes, json_t **ret, struct error *err);

int envelope_append(struct buf *out, const json_t *message);
/* The event for a command's output. The channel is "stdout", "stderr" or "pty". */
int envelope_append_output(struct buf *out, const char *channel, struct span bytes);
/* The last one of a stream. The error is NULL if that has not failed. */
int envelope_append_end(struct buf *out, json_t *error);
