/*
 * One side of a proxied connection: a socket, perhaps TLS, and a buffer each way. Unlike a stream,
 * it stops reading when its input is full, and its two directions end separately.
 */
#pragma once

#include "lib/buf.h"
#include "lib/loop.h"
#include "lib/tls.h"
#include "proxy/gather.h"
#include "proxy/throttle.h"

/* The most input that is buffered, and the output past which nothing more should be added. */
#define WIRE_WINDOW (32 * 1024)

struct wire {
	struct buf in, out;
	bool handshaking;
	bool ended;	  /* no more input will come */
	bool shut;	  /* no more output will go; what is added is dropped */
	bool broken;	  /* one of those was a failure, */
	struct error why; /* and this one */

	int fd;
	SSL *ssl;
	struct buf early; /* input from before TLS began, which TLS reads first */
	struct valve inflow, outflow;
	struct wire *joined; /* where input may be spliced to */
	struct pipe *pipe;   /* output that was spliced here; it leaves before the rest */
	unsigned *pipes_held;
	struct gather gather; /* of what is spliced */
	struct watch *watch;
	timer_fn *wake;
	void *ctx;
	unsigned read_wait, write_wait;
	unsigned reports, tls_reads; /* since it last slept */
	bool can_read, can_write, shutting;
	struct wire *prev, *next; /* for its owner */
};

/*
 * Takes the descriptor, also when it fails. wake is called when there may be work to do, and must
 * put that work off until it has returned.
 */
struct wire *wire_new(int fd, timer_fn *wake, void *ctx);
void wire_free(struct wire *wire);
/* Frees it so that the peer sees an error, and not an end. */
void wire_reset(struct wire *wire);

/* Counts every byte on the socket against these, and waits for them. */
void wire_throttle(struct wire *wire, struct throttle *in, struct throttle *out);
/* Keeps the kernel from growing the socket's input buffer, at a cost in speed over long paths. */
void wire_narrow(struct wire *wire);
/*
 * From now on the input of each goes straight to the other whenever it can, and otherwise to its
 * buffer as before. Neither may have TLS. pipes_held is for pipe_take().
 */
void wire_join(struct wire *a, struct wire *b, unsigned *pipes_held);
/* The output that has yet to reach the socket. */
size_t wire_unsent(const struct wire *wire);

/* Takes the session. Input that is already buffered becomes the start of the handshake. */
int wire_start_tls(struct wire *wire, SSL *ssl, struct error *err);
/* Ends the output, once it is all sent. */
void wire_shutdown(struct wire *wire);

/* These accept NULL, never block, and return whether anything changed. */
bool wire_receive(struct wire *wire);
bool wire_send(struct wire *wire);
/* Waits for what is needed next. */
void wire_sleep(struct wire *wire);
