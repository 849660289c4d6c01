/*
 * The client's end of a WebSocket that speaks v4.channel.k8s.io, as an exec and a port-forward do.
 * The first byte of each message names its channel. Nothing here does I/O.
 */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

#define CHANNELS_PROTOCOL "v4.channel.k8s.io"

/* The caller consumes all but the status. Each grows by no more than is fed. */
struct channels {
	struct buf out, errors; /* the command's */
	struct buf status;	/* or why a port-forward failed */
	struct buf to_send;
	bool closed;
	bool forwards; /* a port, and runs no command; set it before the first feed */

	struct wslay_event_context *socket;
	struct span input;
	int channel;	   /* of the current message */
	size_t greeted[2]; /* each channel of a port-forward begins with the port's number */
	bool in_control_frame;
	int failure;
};

/* It must not move afterwards. */
int channels_init(struct channels *channels);
void channels_done(struct channels *channels);

/* Takes what came after the answer to the upgrade. */
int channels_feed(struct channels *channels, struct span bytes, struct error *err);
/* These add to to_send: the command's input or the port's, and a sign of life. */
int channels_send(struct channels *channels, struct span bytes);
int channels_ping(struct channels *channels);
/* Once the connection has ended: the command's exit status, 0 for a port, or why there is none. */
int channels_exit_status(const struct channels *channels, struct error *err);

struct upgrade_answer {
	long status;
	struct span rest; /* what follows the head */
};

/* Returns 1, 0 if the head is incomplete, or -EPROTO. A 101 must prove that it answers the key. */
int channels_parse_upgrade(struct span bytes, const char *key, struct upgrade_answer *ret);
