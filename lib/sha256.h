/* OpenSSL's SHA256() allocates, and when that fails it leaves whatever the output held before. */
#pragma once

#include "lib/span.h"

#include <openssl/sha.h>

/* It allocates nothing, and so cannot fail. */
void sha256(struct span bytes, uint8_t out[SHA256_DIGEST_LENGTH]);
