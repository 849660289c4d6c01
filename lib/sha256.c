/* What OpenSSL offers in place of these calls all allocates. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "lib/sha256.h"

#include <openssl/crypto.h>

void sha256(struct span bytes, uint8_t out[SHA256_DIGEST_LENGTH])
{
	SHA256_CTX state;

	SHA256_Init(&state);
	SHA256_Update(&state, bytes.ptr, bytes.len);
	SHA256_Final(out, &state);
	OPENSSL_cleanse(&state, sizeof(state));
}
