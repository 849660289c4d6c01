/* RFC 4648. Each appends to a buffer, which a failure leaves as it was. */
#pragma once

#include "lib/buf.h"

#define BASE64_LENGTH(bytes) (((bytes) + 2) / 3 * 4)

/* out has room for BASE64_LENGTH(bytes.len) + 1. */
void base64_print(char *out, struct span bytes);

/* Section 4: padded. */
int base64_encode(struct span bytes, struct buf *out);
int base64_decode(struct span text, struct buf *out);
/* Section 5, without padding. Only one text is accepted for the same bytes. */
int base64_encode_url(struct span bytes, struct buf *out);
int base64_decode_url(struct span text, struct buf *out);
/* Either alphabet, padded or not, with white space anywhere. */
int base64_decode_loosely(struct span text, struct buf *out);
