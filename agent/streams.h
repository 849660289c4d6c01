/* A process's standard streams, and the calls that wait on them. */
#pragma once

#include "lib/buf.h"
#include "lib/ttrpc.h"

/* How long after an exit a child's output still counts, as that of `cmd > >(tee log)` should. */
#define STREAMS_LINGER_MS 500

struct streams;

struct streams *streams_new(void);
/* Fails the calls that still wait. */
void streams_free(struct streams *streams);

/* One of these three connects them. The caller closes child_ends, even after a failure. */
int streams_open_pipes(struct streams *streams, int child_ends[3], struct error *err);
/* Takes the descriptor, also when it fails. */
int streams_attach_terminal(struct streams *streams, int master, struct error *err);
/*
 * The agent itself is at the other end, until streams_finish(). `changed` is called when input has
 * come or ended, or output has been taken, and may only take note.
 */
void streams_serve(struct streams *streams, void (*changed)(void *ctx), void *ctx);
/* What waits to be taken, which lasts until the loop goes on. Returns false at the end. */
bool streams_peek_input(const struct streams *streams, struct span *ret);
void streams_take_input(struct streams *streams, size_t n);
/* The unacknowledged standard output. The server appends to it, and then flushes. */
struct buf *streams_output(struct streams *streams);
void streams_flush(struct streams *streams);

/* The process has exited. Its output ends soon, even if a child of it holds the streams. */
void streams_finish(struct streams *streams);
/* As output_rebase(). */
void streams_rebase(struct streams *streams);

/* Those that take a call answer it, now or later, unless they fail. */

/* ReadOutput. The stream is 0 or 1, for standard output or error. */
int streams_read(struct streams *streams, unsigned stream, uint64_t offset, uint32_t max,
		 struct ttrpc_call *call, struct error *err);
/* Kata's ReadStdout and ReadStderr, which forget what they return. */
void streams_consume(struct streams *streams, unsigned stream, uint32_t max,
		     struct ttrpc_call *call);
/* The bytes must live as long as the call. */
int streams_write(struct streams *streams, struct span bytes, struct ttrpc_call *call,
		  struct error *err);
/* Takes effect after a write that is under way. */
void streams_close_input(struct streams *streams);
int streams_resize(struct streams *streams, uint32_t rows, uint32_t columns, struct error *err);
