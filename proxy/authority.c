#include "proxy/authority.h"

#include "lib/hostname.h"
#include "lib/text.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <utlist.h>

#define DAY (24L * 60 * 60)
/* A guest's clock can lag after a restore. */
#define BACKDATE DAY
#define LIFETIME (7 * DAY)
#define REISSUE_AFTER DAY
#define MAX_LEAVES 64
#define MAX_COMMON_NAME 64
#define SERIAL_BITS 127

DEFINE_CLEANUP(BIGNUM *, BN_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

struct authority {
	uint64_t generation;
	X509 *issuer;
	EVP_PKEY *issuer_key;
	EVP_PKEY *leaf_key; /* one for every leaf, since none leaves this process */
	SSL_CTX *context;
};

/* The most recently used is first. */
struct leaf {
	char name[HOSTNAME_SIZE];
	uint64_t generation;
	time_t issued;
	X509 *certificate;
	struct leaf *prev, *next;
};

static int choose_protocol(UNUSED SSL *ssl, const uint8_t **ret, uint8_t *ret_len,
			   const uint8_t *offered, unsigned len, UNUSED void *ctx)
{
	struct span list = SPAN(offered, len), protocol;
	int result = SSL_TLSEXT_ERR_ALERT_FATAL;
	uint32_t size;

	while (span_take_be(&list, 1, &size) && span_take(&list, size, &protocol)) {
		if (span_equal(protocol, span_from("http/1.0")))
			result = SSL_TLSEXT_ERR_NOACK;
		if (span_equal(protocol, span_from("http/1.1"))) {
			*ret = protocol.ptr;
			*ret_len = protocol.len;
			return SSL_TLSEXT_ERR_OK;
		}
	}
	return result;
}

int authority_new(const char *certificate, const char *key, struct authority **ret,
		  struct error *err)
{
	auto_with(authority_free) struct authority *authority = calloc(1, sizeof(*authority));
	auto_with(BIO_free) BIO *certificate_pem = BIO_new_mem_buf(certificate ?: "", -1);
	auto_with(BIO_free) BIO *key_pem = BIO_new_mem_buf(key ?: "", -1);
	static uint64_t last_generation;

	if (!authority || !certificate_pem || !key_pem)
		return error_oom(err);
	authority->generation = ++last_generation;
	authority->issuer = PEM_read_bio_X509(certificate_pem, NULL, NULL, "");
	authority->issuer_key = PEM_read_bio_PrivateKey(key_pem, NULL, NULL, "");
	if (!authority->issuer || !authority->issuer_key ||
	    !X509_check_private_key(authority->issuer, authority->issuer_key))
		return tls_error(err, "read the node's certificate authority");

	authority->leaf_key = EVP_EC_gen("P-256");
	authority->context = SSL_CTX_new(TLS_server_method());
	if (!authority->leaf_key || !authority->context ||
	    !SSL_CTX_set_min_proto_version(authority->context, TLS1_2_VERSION) ||
	    !SSL_CTX_set_num_tickets(authority->context, 0))
		return tls_error(err, "set up TLS toward guests");
	/* Sessions would be state that sandboxes share. */
	SSL_CTX_set_session_cache_mode(authority->context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_options(authority->context, SSL_OP_NO_TICKET);
	SSL_CTX_set_alpn_select_cb(authority->context, choose_protocol, NULL);
	*ret = take_ptr(&authority);
	return 0;
}

void authority_free(struct authority *authority)
{
	if (!authority)
		return;
	SSL_CTX_free(authority->context);
	EVP_PKEY_free(authority->leaf_key);
	EVP_PKEY_free(authority->issuer_key);
	X509_free(authority->issuer);
	free(authority);
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	auto_with(X509_EXTENSION_free) X509_EXTENSION *extension = NULL;
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	return extension && X509_add_ext(certificate, extension, -1);
}

/* The name is canonical, so it holds nothing that OpenSSL's extension syntax would interpret. */
static bool set_names(X509 *certificate, X509 *issuer, const char *name)
{
	const char *common = strlen(name) <= MAX_COMMON_NAME ? name : "Sunaba";
	char alternative[sizeof("DNS:") + HOSTNAME_SIZE];

	text_print(alternative, sizeof(alternative), "DNS:%s", name);
	return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
	       X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
					  MBSTRING_ASC, (const uint8_t *)common, -1, -1, 0) &&
	       add_extension(certificate, issuer, NID_subject_alt_name, alternative);
}

static X509 *issue(const struct authority *authority, const char *name)
{
	auto_with(X509_free) X509 *leaf = X509_new();
	auto_with(BN_free) BIGNUM *serial = BN_new();
	X509 *issuer = authority->issuer;
	bool ok = leaf && serial && X509_set_version(leaf, X509_VERSION_3) &&
		  BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
		  BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(leaf)) &&
		  X509_gmtime_adj(X509_getm_notBefore(leaf), -BACKDATE) &&
		  X509_gmtime_adj(X509_getm_notAfter(leaf), LIFETIME) &&
		  X509_set_pubkey(leaf, authority->leaf_key) && set_names(leaf, issuer, name) &&
		  add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
		  add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
		  add_extension(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
		  add_extension(leaf, issuer, NID_subject_key_identifier, "hash") &&
		  add_extension(leaf, issuer, NID_authority_key_identifier, "keyid:always") &&
		  X509_sign(leaf, authority->issuer_key, EVP_sha256());

	return ok ? take_ptr(&leaf) : NULL;
}

/* Moves the name's entry to the front. Without one, that is a blank entry or the oldest. */
static struct leaf *claim_leaf(struct leaf **leaves, const char *name)
{
	struct leaf *leaf = *leaves;
	size_t n_leaves = 1;

	while (leaf && !text_equal(leaf->name, name) && n_leaves++ < MAX_LEAVES)
		leaf = leaf->next;
	if (leaf)
		DL_DELETE(*leaves, leaf);
	else
		leaf = calloc(1, sizeof(*leaf));
	if (leaf)
		DL_PREPEND(*leaves, leaf);
	return leaf;
}

void leaves_free(struct leaf *leaves)
{
	struct leaf *leaf, *next;

	DL_FOREACH_SAFE(leaves, leaf, next) {
		X509_free(leaf->certificate);
		free(leaf);
	}
}

int authority_impersonate(struct authority *authority, struct leaf **leaves, const char *name,
			  SSL **ret, struct error *err)
{
	auto_with(SSL_free) SSL *ssl = NULL;
	time_t now = time(NULL);
	struct leaf *leaf;

	if (X509_cmp_time(X509_get0_notAfter(authority->issuer), &now) <= 0)
		return error_msg(err, EKEYEXPIRED, "the node's certificate authority has expired");
	leaf = claim_leaf(leaves, name);
	if (!leaf)
		return error_oom(err);
	if (!leaf->certificate || !text_equal(leaf->name, name) ||
	    leaf->generation != authority->generation || labs(now - leaf->issued) > REISSUE_AFTER) {
		X509_free(leaf->certificate);
		leaf->certificate = issue(authority, name);
		leaf->generation = authority->generation;
		leaf->issued = now;
		text_print(leaf->name, sizeof(leaf->name), "%s", name);
	}

	ssl = leaf->certificate ? SSL_new(authority->context) : NULL;
	if (!ssl || !SSL_use_cert_and_key(ssl, leaf->certificate, authority->leaf_key, NULL, 1) ||
	    !SSL_add1_chain_cert(ssl, authority->issuer))
		return tls_error(err, "issue a certificate for %s", name);
	SSL_set_accept_state(ssl);
	*ret = take_ptr(&ssl);
	return 0;
}
