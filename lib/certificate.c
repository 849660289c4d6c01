#include "lib/certificate.h"

#include "lib/names.h"
#include "lib/sha256.h"
#include "lib/text.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* Allows for clocks that run behind ours, as a guest's can after a restore. */
#define BACKDATE_S (24 * 60 * 60)
#define SERIAL_BITS 127
#define MAX_COMMON_NAME 64

DEFINE_CLEANUP(BIGNUM *, BN_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

void identity_done(struct identity *identity)
{
	X509_free(take_ptr(&identity->certificate));
	EVP_PKEY_free(take_ptr(&identity->key));
}

static void hand_over(struct identity *from, struct identity *to)
{
	to->certificate = take_ptr(&from->certificate);
	to->key = take_ptr(&from->key);
}

static bool extend(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	auto_with(X509_EXTENSION_free) X509_EXTENSION *extension = NULL;
	X509V3_CTX context;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	extension = value ? X509V3_EXT_nconf_nid(NULL, &context, nid, value) : NULL;
	return extension && X509_add_ext(certificate, extension, -1);
}

static bool add_extensions(X509 *certificate, X509 *issuer, enum certificate_role role,
			   const char *name)
{
	static const char *const constraints[] = {
		[CERTIFICATE_ROOT] = "critical,CA:TRUE,pathlen:1",
		[CERTIFICATE_INTERMEDIATE] = "critical,CA:TRUE,pathlen:0",
		[CERTIFICATE_SERVER] = "critical,CA:FALSE",
		[CERTIFICATE_PEER] = "critical,CA:FALSE",
	};
	auto_free char *dns_name = text_format("DNS:%s", name);

	if (!extend(certificate, issuer, NID_basic_constraints, constraints[role]) ||
	    !extend(certificate, issuer, NID_subject_key_identifier, "hash") ||
	    (issuer != certificate &&
	     !extend(certificate, issuer, NID_authority_key_identifier, "keyid:always")))
		return false;
	if (role == CERTIFICATE_ROOT || role == CERTIFICATE_INTERMEDIATE)
		return extend(certificate, issuer, NID_key_usage, "critical,keyCertSign,cRLSign");
	return extend(certificate, issuer, NID_key_usage, "critical,digitalSignature") &&
	       extend(certificate, issuer, NID_ext_key_usage,
		      role == CERTIFICATE_PEER ? "serverAuth,clientAuth" : "serverAuth") &&
	       extend(certificate, issuer, NID_subject_alt_name, dns_name);
}

static bool set_subject(X509 *certificate, const char *name)
{
	auto_with(BN_free) BIGNUM *serial = BN_new();

	return serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
	       BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
	       X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
					  MBSTRING_ASC, (const uint8_t *)name,
					  (int)strnlen(name, MAX_COMMON_NAME), -1, 0);
}

static bool set_validity(X509 *certificate, int64_t lifetime_s, const X509 *issuer)
{
	const ASN1_TIME *latest = X509_get0_notAfter(issuer);

	if (!X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATE_S) ||
	    !X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime_s))
		return false;
	return ASN1_TIME_compare(X509_get0_notAfter(certificate), latest) <= 0 ||
	       X509_set1_notAfter(certificate, latest);
}

X509 *certificate_issue(enum certificate_role role, const char *name, int64_t lifetime_s,
			EVP_PKEY *key, const struct identity *issuer)
{
	auto_with(X509_free) X509 *certificate = X509_new();
	const struct identity self = { certificate, key };

	if (!issuer)
		issuer = &self;
	if (!certificate || !key || !X509_set_version(certificate, X509_VERSION_3) ||
	    !set_subject(certificate, name) || !X509_set_pubkey(certificate, key) ||
	    !X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) ||
	    !set_validity(certificate, lifetime_s, issuer->certificate) ||
	    !add_extensions(certificate, issuer->certificate, role, name))
		return NULL;
	/* Short of memory, OpenSSL may leave a broken signature, and return -1 as its length. */
	if (X509_sign(certificate, issuer->key, EVP_sha256()) <= 0)
		return NULL;
	return take_ptr(&certificate);
}

int identity_issue(enum certificate_role role, const char *name, int64_t lifetime_s,
		   const struct identity *issuer, struct identity *ret, struct error *err)
{
	auto_identity struct identity new = { .key = EVP_EC_gen("P-256") };

	new.certificate = certificate_issue(role, name, lifetime_s, new.key, issuer);
	if (!new.certificate)
		return tls_error(err, "issue a certificate for %s", name);
	hand_over(&new, ret);
	return 0;
}

static BIO *reader_of(struct span pem)
{
	return BIO_new_mem_buf(pem.ptr ?: (const void *)"", (int)pem.len);
}

int identity_read(struct span certificate, struct span key, struct identity *ret, struct error *err)
{
	auto_with(BIO_free) BIO *first = reader_of(certificate);
	auto_with(BIO_free) BIO *second = reader_of(key);
	auto_identity struct identity read = { 0 };

	/* The empty password keeps OpenSSL from asking for one. */
	read.certificate = first ? PEM_read_bio_X509(first, NULL, NULL, "") : NULL;
	if (!read.certificate)
		return tls_error(err, "read the certificate");
	read.key = second ? PEM_read_bio_PrivateKey(second, NULL, NULL, "") : NULL;
	if (!read.key || !X509_check_private_key(read.certificate, read.key))
		return tls_error(err, "read the key");
	hand_over(&read, ret);
	return 0;
}

int identity_read_ca(struct span certificate, struct span key, struct identity *ret,
		     struct error *err)
{
	auto_identity struct identity ca = { 0 };
	int r = identity_read(certificate, key, &ca, err);

	if (r < 0)
		return r;
	if (X509_check_ca(ca.certificate) != 1)
		return error_msg(err, EINVAL, "the certificate is not a CA's");
	if (X509_cmp_current_time(X509_get0_notAfter(ca.certificate)) <= 0)
		return error_msg(err, EINVAL, "the certificate has expired");
	hand_over(&ca, ret);
	return 0;
}

static json_t *text_in(BIO *memory)
{
	char *text;
	long len = BIO_get_mem_data(memory, &text);

	return json_stringn(text, len);
}

json_t *identity_certificate_pem(const struct identity *identity)
{
	auto_with(BIO_free) BIO *out = BIO_new(BIO_s_mem());

	return out && PEM_write_bio_X509(out, identity->certificate) ? text_in(out) : NULL;
}

json_t *identity_key_pem(const struct identity *identity)
{
	auto_with(BIO_free) BIO *out = BIO_new(BIO_s_secmem());

	if (!out || !PEM_write_bio_PrivateKey(out, identity->key, NULL, NULL, 0, NULL, NULL))
		return NULL;
	return text_in(out);
}

void certificate_node_name(const char *node, char out[CERTIFICATE_NODE_NAME_SIZE])
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	sha256(span_from(node), digest);
	text_hex(out, SPAN(digest, sizeof(digest) / 2));
	memcpy(out + sizeof(digest), NODE_NAME_SUFFIX, sizeof(NODE_NAME_SUFFIX));
}
