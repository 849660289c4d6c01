/* Overwrites secrets with asterisks in what an origin sends, however it is cut up. No I/O. */
#pragma once

#include "lib/buf.h"

/* Zeroed, it masks nothing. */
struct mask {
	struct needle *needles;
	size_t longest;
	bool any_printable; /* a secret has bytes that tokens usually lack */
	struct buf held;
	size_t covered; /* how much of held belongs to a secret that began earlier */
};

/* Copies the secret, which is printable ASCII. Its base64 forms are masked too. */
int mask_add(struct mask *mask, struct span secret);
void mask_done(struct mask *mask);

/* Appends a text that is complete in itself. */
int mask_text(const struct mask *mask, struct span text, struct buf *out);
/* Appends the next piece of a stream, less an end that is held back for the next call. */
int mask_stream(struct mask *mask, struct span piece, bool last, struct buf *out);
