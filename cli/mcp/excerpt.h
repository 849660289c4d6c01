/* Output of any size and any bytes, as a bounded text for a model. No I/O. */
#pragma once

#include "lib/json.h"

#define EXCERPT_MAX_KEPT (8 << 20)
#define EXCERPT_MAX_SHOWN (1 << 20)

/* Zeroed, it is empty. */
struct excerpt {
	struct buf start; /* up to EXCERPT_MAX_KEPT */
	struct buf end;	  /* the last of what came after that */
	uint64_t total;
};

int excerpt_add(struct excerpt *excerpt, struct span bytes);
void excerpt_done(struct excerpt *excerpt);

/* Whether excerpt_text() would leave nothing out. */
bool excerpt_fits(const struct excerpt *excerpt, size_t limit);
/*
 * The head and the tail, of `limit` bytes together, with a note between them; for binary data, only
 * a note. `saved` is the file in the sandbox that has all of `start`, or NULL.
 */
json_t *excerpt_text(const struct excerpt *excerpt, size_t limit, const char *saved);

/* Without a character at the end that may go on after it. */
struct span excerpt_whole_characters(struct span bytes);
