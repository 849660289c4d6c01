/* A sealed token is a version, a nonce, and under AES-256-GCM the namespace and the credential. */
#include "gateway/tokens.h"

#include "lib/base64.h"
#include "lib/http.h"
#include "lib/names.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#define VERSION 1
#define NONCE_SIZE 12
#define TAG_SIZE 16

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

void token_claims_done(struct token_claims *claims)
{
	buf_done(&claims->namespace);
	buf_done(&claims->credential);
}

/* Each sandbox and purpose has a key of its own, so no key sees many random nonces. */
static EVP_CIPHER_CTX *start(struct span secret, enum token_purpose purpose, const char *id,
			     const uint8_t *nonce, bool seals)
{
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	const char *use = purpose == TOKEN_ACCESS ? "access" : "traffic";
	uint8_t key[SHA256_DIGEST_LENGTH];
	auto_buf struct buf label = { 0 };
	bool started;

	started = cipher && buf_printf(&label, "%s token v%d\n%s", use, VERSION, id) == 0 &&
		  HMAC(EVP_sha256(), secret.ptr, (int)secret.len, buf_span(&label).ptr, label.len,
		       key, NULL) &&
		  EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, seals);
	OPENSSL_cleanse(key, sizeof(key));
	return started ? take_ptr(&cipher) : NULL;
}

static bool transform(EVP_CIPHER_CTX *cipher, struct span in, struct buf *out)
{
	uint8_t *room = buf_reserve(out, in.len + 1);
	int len;

	if (!room || !EVP_CipherUpdate(cipher, room, &len, in.ptr, (int)in.len))
		return false;
	buf_commit(out, len);
	return true;
}

json_t *token_seal(struct span key, enum token_purpose purpose, const char *id,
		   const char *namespace, struct span credential)
{
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = NULL;
	auto_buf struct buf sealed = { 0 }, text = { 0 };
	uint8_t nonce[NONCE_SIZE], tag[TAG_SIZE];
	int len;

	if (RAND_bytes(nonce, sizeof(nonce)) != 1 ||
	    !(cipher = start(key, purpose, id, nonce, true)) ||
	    buf_append_be(&sealed, 1, VERSION) < 0 ||
	    buf_append(&sealed, SPAN(nonce, sizeof(nonce))) < 0 ||
	    !transform(cipher, SPAN(namespace, strlen(namespace) + 1), &sealed) ||
	    !transform(cipher, credential, &sealed) || !EVP_CipherFinal_ex(cipher, tag, &len) ||
	    !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, sizeof(tag), tag) ||
	    buf_append(&sealed, SPAN(tag, sizeof(tag))) < 0 ||
	    base64_encode_url(buf_span(&sealed), &text) < 0)
		return NULL;
	return json_stringn((const char *)buf_span(&text).ptr, text.len);
}

int token_open(struct span key, struct span token, struct token_claims *claims)
{
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = NULL;
	auto_buf struct buf sealed = { 0 }, plain = { .secret = true };
	struct span in, nonce, middle, namespace;
	uint8_t nothing[1];
	uint32_t version;
	int len, r = base64_decode_url(token, &sealed);

	if (r < 0)
		return r == -ENOMEM ? r : -EKEYREJECTED;
	in = buf_span(&sealed);
	if (!span_take_be(&in, 1, &version) || version != VERSION ||
	    !span_take(&in, NONCE_SIZE, &nonce) || in.len < TAG_SIZE ||
	    !span_take(&in, in.len - TAG_SIZE, &middle))
		return -EKEYREJECTED;
	cipher = start(key, claims->purpose, claims->id, nonce.ptr, false);
	if (!cipher || !transform(cipher, middle, &plain))
		return -ENOMEM;
	if (!EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, (void *)in.ptr) ||
	    EVP_CipherFinal_ex(cipher, nothing, &len) != 1)
		return -EKEYREJECTED;

	in = buf_span(&plain);
	if (!span_take_until(&in, '\0', &namespace))
		return -EKEYREJECTED;
	claims->credential.secret = true;
	return buf_append(&claims->namespace, SPAN(namespace.ptr, namespace.len + 1))
		       ?: buf_append(&claims->credential, in);
}

static int append_hex(struct span digits, struct buf *out)
{
	struct span pair;
	int r = 0;

	while (r == 0 && span_take(&digits, 2, &pair)) {
		int high = http_hex_digit(pair.ptr[0]), low = http_hex_digit(pair.ptr[1]);

		r = high < 0 || low < 0 ? -EKEYREJECTED : buf_append_be(out, 1, high << 4 | low);
	}
	return r ?: digits.len > 0 ? -EKEYREJECTED : 0;
}

int token_of_key(struct span key, struct buf *out)
{
	int r = http_take_prefix(&key, API_KEY_PREFIX) ? append_hex(key, out)
						       : buf_append(out, key);
	struct span token = buf_span(out);

	/* It goes into a header of ours, and an empty one would send none. */
	if (r == 0 && (token.len == 0 || token.len > MAX_CREDENTIAL))
		return -EKEYREJECTED;
	for (size_t i = 0; r == 0 && i < token.len; i++)
		if (token.ptr[i] <= ' ' || token.ptr[i] > '~')
			r = -EKEYREJECTED;
	return r;
}
