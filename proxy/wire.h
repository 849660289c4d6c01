/*
 * One side of a proxied connection: a socket, perhaps TLS, and a buffer each way. Unlike a stream,
 * it stops reading when its input is full, and its two directions end separately.
 */
#pragma once

#include "lib/buf.h"
#include "lib/loop.h"
#include "lib/tls.h"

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
	struct watch *watch;
	timer_fn *wake;
	void *ctx;
	unsigned read_wait, write_wait;
	bool can_read, can_write, shutting;
};

/* Takes the descriptor, also when it fails. wake is called when there may be work to do. */
struct wire *wire_new(int fd, timer_fn *wake, void *ctx);
void wire_free(struct wire *wire);
/* Frees it so that the peer sees an error, and not an end. */
void wire_reset(struct wire *wire);

/* Takes the session. Input that is already buffered becomes the start of the handshake. */
int wire_start_tls(struct wire *wire, SSL *ssl, struct error *err);
/* Ends the output, once it is all sent. */
void wire_shutdown(struct wire *wire);

/* These accept NULL, never block, and return whether anything changed. */
bool wire_receive(struct wire *wire);
bool wire_send(struct wire *wire);
/* Waits for what is needed next. */
void wire_sleep(struct wire *wire);
