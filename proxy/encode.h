/* The encodings that credentials travel in. Each appends, and fails only with -ENOMEM. */
#pragma once

#include "lib/buf.h"

/* What follows "Basic " (RFC 7617). */
int encode_basic(const char *user, const char *password, struct buf *out);
/* Escapes all but RFC 3986's unreserved characters, and those to keep. */
int encode_percent(struct span bytes, const char *keep, struct buf *out);
