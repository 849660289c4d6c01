#include "node/bucket/cipher.h"

#include "lib/text.h"
#include "node/bucket/names.h"

#include <endian.h>
#include <limits.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#define MAGIC "SUNABA"
#define FORMAT 1
#define TAG_SIZE (CIPHER_OVERHEAD - CIPHER_HEADER_SIZE)
#define WHITE_SPACE " \t\r\n"

DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)
DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

struct header {
	char magic[6];
	uint16_t format;
	uint8_t key_id[KEY_ID_SIZE];
	uint8_t salt[32];
	uint32_t length; /* tells a truncated object from an altered one */
};
_Static_assert(sizeof(struct header) == CIPHER_HEADER_SIZE, "the header has no padding");

/* HKDF-SHA256, whose info is the label and then the subject. */
static bool derive(const uint8_t key[KEY_SIZE], struct span salt, const char *label,
		   struct span subject, uint8_t *out, size_t size)
{
	auto_with(EVP_PKEY_CTX_free) EVP_PKEY_CTX *kdf = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
	auto_free char *info = text_format("%s%.*s", label, SPAN_ARG(subject));

	return kdf && info && EVP_PKEY_derive_init(kdf) > 0 &&
	       EVP_PKEY_CTX_set_hkdf_md(kdf, EVP_sha256()) > 0 &&
	       EVP_PKEY_CTX_set1_hkdf_key(kdf, key, KEY_SIZE) > 0 &&
	       (salt.len == 0 || EVP_PKEY_CTX_set1_hkdf_salt(kdf, salt.ptr, (int)salt.len) > 0) &&
	       EVP_PKEY_CTX_add1_hkdf_info(kdf, (uint8_t *)info, (int)strlen(info)) > 0 &&
	       EVP_PKEY_derive(kdf, out, &size) > 0;
}

static bool key_parse(struct span word, uint8_t ret[KEY_SIZE])
{
	if (word.len != (size_t)2 * KEY_SIZE)
		return false;
	for (size_t i = 0; i < KEY_SIZE; i++) {
		int high = OPENSSL_hexchar2int(word.ptr[2 * i]);
		int low = OPENSSL_hexchar2int(word.ptr[2 * i + 1]);

		if (high < 0 || low < 0)
			return false;
		ret[i] = high << 4 | low;
	}
	return true;
}

int keyring_parse(const char *text, struct keyring *ret, struct error *err)
{
	const struct span none = span_from("");

	for (ret->count = 0; *(text += strspn(text, WHITE_SPACE)); ret->count++) {
		struct span word = SPAN(text, strcspn(text, WHITE_SPACE));
		struct key *key = ret->keys + ret->count;

		if (ret->count == KEYRING_MAX)
			return error_msg(err, EINVAL, "there are more than %d keys", KEYRING_MAX);
		if (!key_parse(word, key->secret))
			return error_msg(err, EINVAL, "key %zu is not 64 hexadecimal digits",
					 ret->count + 1);
		if (!derive(key->secret, none, "sunaba key id", none, key->id, KEY_ID_SIZE))
			return error_oom(err);
		text += word.len;
	}
	return ret->count > 0 ? 0 : error_msg(err, EINVAL, "there is no key");
}

/* Each salt is drawn afresh and gives a key that encrypts once, so the nonce can be constant. */
static EVP_CIPHER_CTX *start(const struct key *key, const struct header *header, const char *name,
			     bool encrypt)
{
	static const uint8_t nonce[12];
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *gcm = EVP_CIPHER_CTX_new();
	struct span namespace = name_namespace(name);
	uint8_t owner_key[KEY_SIZE], object_key[KEY_SIZE];
	int n;
	bool ok = gcm &&
		  derive(key->secret, span_from(""),
			 namespace.len > 0 ? "sunaba namespace " : "sunaba shared", namespace,
			 owner_key, KEY_SIZE) &&
		  derive(owner_key, SPAN(header->salt, sizeof(header->salt)), "sunaba object ",
			 span_from(name), object_key, KEY_SIZE) &&
		  EVP_CipherInit_ex(gcm, EVP_aes_256_gcm(), NULL, object_key, nonce, encrypt) &&
		  EVP_CipherUpdate(gcm, NULL, &n, (const uint8_t *)header, sizeof(*header));

	explicit_bzero(owner_key, KEY_SIZE);
	explicit_bzero(object_key, KEY_SIZE);
	return ok ? take_ptr(&gcm) : NULL;
}

int cipher_encrypt(const struct keyring *ring, const char *name, struct span plain, struct buf *out,
		   struct error *err)
{
	struct header header = { .format = htobe16(FORMAT), .length = htobe32(plain.len) };
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *gcm = NULL;
	uint8_t *room = plain.len < INT_MAX ? buf_reserve(out, plain.len + CIPHER_OVERHEAD) : NULL;
	uint8_t *body;
	int n;

	if (!room)
		return error_oom(err);
	body = room + sizeof(header);
	memcpy(header.magic, MAGIC, sizeof(header.magic));
	memcpy(header.key_id, ring->keys[0].id, KEY_ID_SIZE);
	if (RAND_bytes(header.salt, sizeof(header.salt)) != 1 ||
	    !(gcm = start(&ring->keys[0], &header, name, true)) ||
	    !EVP_CipherUpdate(gcm, body, &n, plain.ptr, (int)plain.len) ||
	    !EVP_CipherFinal_ex(gcm, body + plain.len, &n) ||
	    EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, body + plain.len) <= 0)
		return error_msg(err, EIO, "OpenSSL could not encrypt %s", name);
	memcpy(room, &header, sizeof(header));
	buf_commit(out, plain.len + CIPHER_OVERHEAD);
	return 0;
}

static int truncated(const char *name, struct error *err)
{
	return error_msg(err, EBADMSG, "the bucket's object %s is truncated", name);
}

static int altered(const char *name, struct error *err)
{
	return error_msg(err, EBADMSG,
			 "the bucket's object %s is altered, or was made for another namespace, "
			 "snapshot or position",
			 name);
}

int cipher_key_index(const struct keyring *ring, const char *name, struct span object,
		     struct error *err)
{
	char id[2 * KEY_ID_SIZE + 1];
	struct header header;

	if (object.len < sizeof(header))
		return truncated(name, err);
	memcpy(&header, object.ptr, sizeof(header));
	if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 || header.format == 0)
		return altered(name, err);
	if (be16toh(header.format) > FORMAT)
		return error_msg(
			err, EPROTONOSUPPORT,
			"the bucket's object %s has format %u, and this release reads up to %d",
			name, be16toh(header.format), FORMAT);
	for (size_t i = 0; i < ring->count; i++)
		if (memcmp(header.key_id, ring->keys[i].id, KEY_ID_SIZE) == 0)
			return (int)i;
	text_hex(id, SPAN(header.key_id, KEY_ID_SIZE));
	return error_msg(err, ENOKEY,
			 "the bucket's object %s is under another key: none here has the id %s",
			 name, id);
}

int cipher_decrypt(const struct keyring *ring, const char *name, struct span object,
		   struct buf *out, struct error *err)
{
	auto_with(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *gcm = NULL;
	int index = cipher_key_index(ring, name, object, err), n;
	struct span body, tag;
	struct header header;
	uint8_t *room;

	if (index < 0)
		return index;
	memcpy(&header, object.ptr, sizeof(header));
	span_take(&object, sizeof(header), NULL);
	if (!span_take(&object, be32toh(header.length), &body) ||
	    !span_take(&object, TAG_SIZE, &tag))
		return truncated(name, err);
	if (object.len > 0 || body.len >= INT_MAX)
		return altered(name, err);
	if (!(room = buf_reserve(out, body.len + 1)))
		return error_oom(err);
	if (!(gcm = start(&ring->keys[index], &header, name, false)) ||
	    !EVP_CipherUpdate(gcm, room, &n, body.ptr, (int)body.len) ||
	    EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, (void *)tag.ptr) <= 0)
		return error_msg(err, EIO, "OpenSSL could not decrypt %s", name);
	if (!EVP_CipherFinal_ex(gcm, room + body.len, &n))
		return altered(name, err);
	buf_commit(out, body.len);
	return 0;
}
