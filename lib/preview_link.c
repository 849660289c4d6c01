#include "lib/preview_link.h"

#include "lib/text.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#define VERSION "v1"
#define MIN_KEY 32

int preview_link_sign(struct span key, const struct preview_link *link, char out[PREVIEW_LINK_SIZE])
{
	char signed_text[256], hex[2 * SHA256_DIGEST_LENGTH + 1];
	uint8_t mac[SHA256_DIGEST_LENGTH];

	if (key.len < MIN_KEY ||
	    text_print(signed_text, sizeof(signed_text),
		       "preview link " VERSION "\n%s\n%u\n%" PRId64 "\n%" PRId64, link->id,
		       link->port, link->issued_ms, link->expires_ms) < 0 ||
	    !HMAC(EVP_sha256(), key.ptr, (int)key.len, (uint8_t *)signed_text, strlen(signed_text),
		  mac, NULL))
		return -EINVAL;
	text_hex(hex, SPAN(mac, sizeof(mac)));
	return text_print(out, PREVIEW_LINK_SIZE, VERSION ".%" PRId64 ".%" PRId64 ".%s",
			  link->issued_ms, link->expires_ms, hex);
}

static bool take_time(struct span *in, int64_t *ret)
{
	struct span digits;
	uint64_t value;

	if (!span_take_until(in, '.', &digits) || text_to_uint(digits, INT64_MAX, &value) < 0)
		return false;
	*ret = (int64_t)value;
	return true;
}

int preview_link_verify(struct span key, struct span signature, struct preview_link *link)
{
	struct preview_link claimed = *link;
	char expected[PREVIEW_LINK_SIZE];
	struct span rest = signature;

	if (!span_take_until(&rest, '.', NULL) || !take_time(&rest, &claimed.issued_ms) ||
	    !take_time(&rest, &claimed.expires_ms) ||
	    preview_link_sign(key, &claimed, expected) < 0 || signature.len != strlen(expected) ||
	    CRYPTO_memcmp(signature.ptr, expected, signature.len) != 0)
		return -EKEYREJECTED;
	*link = claimed;
	return 0;
}
