#include "lib/websocket_key.h"

#include "lib/base64.h"
#include "lib/text.h"

#include <openssl/rand.h>
#include <openssl/sha.h>

#define NONCE_SIZE 16
#define SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

int websocket_key_generate(char out[WEBSOCKET_KEY_LEN + 1])
{
	uint8_t nonce[NONCE_SIZE];

	if (RAND_bytes(nonce, sizeof(nonce)) != 1)
		return -EIO;
	base64_print(out, SPAN(nonce, sizeof(nonce)));
	return 0;
}

int websocket_key_answer(struct span key, char out[WEBSOCKET_ACCEPT_LEN + 1])
{
	char text[WEBSOCKET_KEY_LEN + sizeof(SUFFIX)];
	uint8_t digest[SHA_DIGEST_LENGTH];

	if (text_print(text, sizeof(text), "%.*s" SUFFIX, SPAN_ARG(key)) < 0)
		return -EINVAL;
	if (!SHA1((const uint8_t *)text, strlen(text), digest))
		return -ENOMEM;
	base64_print(out, SPAN(digest, sizeof(digest)));
	return 0;
}
