/* One output stream of a process, kept until its reader acknowledges it. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

/* With this much unacknowledged, reading stops and the process blocks. */
#define OUTPUT_WINDOW (256 * 1024)

struct output;

/* `changed` is called when there is more to read, or the end has come. */
struct output *output_new(void (*changed)(void *ctx), void *ctx);
/* Takes the descriptor, also when it fails. */
int output_attach(struct output *output, int fd);
/* In place of OUTPUT_WINDOW. `allow` is asked before each read, and may make it smaller. */
void output_set_window(struct output *output, size_t window, size_t (*allow)(size_t wanted));
/* What is unacknowledged. With no descriptor, the owner appends to it. */
struct buf *output_buffer(struct output *output);
/* Ends the stream after all that has been written so far, even if a writer remains. */
void output_cut(struct output *output);
/* Writers that remain are not disturbed: what they write is discarded until they are gone. */
void output_free(struct output *output);

/* Drops what precedes the offset. -ERANGE if that is gone already, or has yet to be written. */
int output_acknowledge(struct output *output, uint64_t offset);
/* What is unacknowledged now starts at offset 0, for a new reader. */
void output_rebase(struct output *output);
/* The offset that output_peek() starts at. */
uint64_t output_offset(const struct output *output);
/* *ret_end says whether nothing will follow those bytes. */
struct span output_peek(const struct output *output, size_t max, bool *ret_end);
