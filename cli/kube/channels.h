/*
 * The client's end of a WebSocket that speaks v4.channel.k8s.io, as an exec does. The first byte of
 * each message names its channel. Nothing here does I/O.
 */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

#define CHANNELS_PROTOCOL "v4.channel.k8s.io"

/* The caller consumes all but the status. Each grows by no more than is fed. */
struct channels {
	struct buf out, errors; /* the command's */
	struct buf status;
	struct buf to_send;
	bool closed;

	struct wslay_event_context *socket;
	struct span input;
	int channel; /* of the current message */
	bool in_control_frame;
	int failure;
};

/* It must not move afterwards. */
int channels_init(struct channels *channels);
void channels_done(struct channels *channels);

/* Takes what came after the answer to the upgrade. */
int channels_feed(struct channels *channels, struct span bytes, struct error *err);
/* Once the connection has ended: the command's exit status, or why there is none. */
int channels_exit_status(const struct channels *channels, struct error *err);

struct upgrade_answer {
	long status;
	struct span rest; /* what follows the head */
};

/* Returns 1, 0 if the head is incomplete, or -EPROTO. A 101 must prove that it answers the key. */
int channels_parse_upgrade(struct span bytes, const char *key, struct upgrade_answer *ret);
