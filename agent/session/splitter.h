/*
 * Takes frames from a stream that comes in chunks, without I/O. Only a message is gathered. Data is
 * handed on in pieces as it comes, so a session that moves a file holds no copy of it.
 */
#pragma once

#include "lib/session.h"

/* Zeroed, it is at the start of a frame. */
struct splitter {
	struct buf gathered; /* a header, and a message's payload */
	enum session_kind kind;
	size_t data_left;
};

struct piece {
	enum session_kind kind;
	struct span
		bytes; /* a message's whole frame, or data, which is empty only if its frame is */
};

/* Returns 1, 0 if the chunk is used up, or a negative errno. A piece stays until it is dropped. */
int splitter_peek(struct splitter *splitter, struct span *chunk, struct piece *ret,
		  struct error *err);
void splitter_drop(struct splitter *splitter, struct span *chunk);
void splitter_done(struct splitter *splitter);
