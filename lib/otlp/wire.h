/*
 * As much of protobuf's encoding as OTLP needs. Messages are written straight into a buffer, which
 * lets a queue hold them as bytes, and spares the controller a library. Nothing here does I/O.
 */
#pragma once

#include "lib/buf.h"

/* Zeroed, it is empty. */
struct wire {
	struct buf buf;
	bool failed; /* out of memory; lets a run of additions be checked once */
};

void wire_done(struct wire *wire);
#define auto_wire __attribute__((cleanup(wire_done)))

void wire_varint(struct wire *wire, unsigned field, uint64_t value);
void wire_fixed64(struct wire *wire, unsigned field, uint64_t value);
void wire_bytes(struct wire *wire, unsigned field, struct span bytes);
/* Each byte that is not UTF-8 becomes U+FFFD, since a decoder would refuse the whole request. */
void wire_string(struct wire *wire, unsigned field, struct span text);
/* What is added between these two is the field's message. */
size_t wire_open(struct wire *wire, unsigned field);
void wire_close(struct wire *wire, size_t opened);

struct wire_field {
	uint64_t number;
	uint64_t value;	   /* of a varint */
	struct span bytes; /* of any other */
};

/* False at the end, and at a field that is malformed or cut short, which stays in *in. */
bool wire_take(struct span *in, struct wire_field *ret);
