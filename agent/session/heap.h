/*
 * Keeps sessions within the memory that the agent has for itself. Fixed shares would have to be
 * tiny, so they draw on one heap, and what counts is how much of it is in use.
 */
#pragma once

#include "lib/session.h"

void heap_setup(void);
/* How much of a stream to buffer: `wanted`, or once memory is short, just enough to make progress.
 */
size_t heap_allow(size_t wanted);
/* Fails with -ENOBUFS if nothing more may be taken on. */
int heap_check(struct error *err);
/* session_decode(), which could otherwise make a hundred times a message's size of it. */
ssize_t heap_decode(struct span bytes, struct session_frame *ret, struct error *err);
