/*
 * Follows a body that is a run of messages, each after its length. A peer may wait for one message
 * before it causes the next, so the mask must know where it may let go. No I/O.
 */
#pragma once

#include "lib/http.h"

/* Zeroed, the body has no such form. */
struct envelope {
	enum {
		ENVELOPE_NONE,
		ENVELOPE_GRPC, /* flags, and four bytes of length; gRPC-Web and Connect too */
		ENVELOPE_AWS   /* four bytes of length, which counts itself */
	} kind;
	unsigned prefix_read;
	uint32_t length; /* once the prefix is read, what remains */
	bool compressed; /* some message so far */
};

struct envelope envelope_start(const struct http_fields *fields);
/* Reads the next piece, and returns whether a message ends exactly with it. */
bool envelope_read(struct envelope *envelope, struct span piece);
