#include "proxy/authority.h"

#include "lib/certificate.h"
#include "lib/hostname.h"
#include "lib/text.h"

#include <openssl/pem.h>
#include <utlist.h>

#define DAY (24L * 60 * 60)
#define LIFETIME (7 * DAY)
#define REISSUE_AFTER DAY
#define MAX_LEAVES 64

struct authority {
	uint64_t generation;
	struct identity issuer;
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
	authority->issuer.certificate = PEM_read_bio_X509(certificate_pem, NULL, NULL, "");
	authority->issuer.key = PEM_read_bio_PrivateKey(key_pem, NULL, NULL, "");
	if (!authority->issuer.certificate || !authority->issuer.key ||
	    !X509_check_private_key(authority->issuer.certificate, authority->issuer.key))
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
	identity_done(&authority->issuer);
	free(authority);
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

	if (X509_cmp_time(X509_get0_notAfter(authority->issuer.certificate), &now) <= 0)
		return error_msg(err, EKEYEXPIRED, "the node's certificate authority has expired");
	leaf = claim_leaf(leaves, name);
	if (!leaf)
		return error_oom(err);
	if (!leaf->certificate || !text_equal(leaf->name, name) ||
	    leaf->generation != authority->generation || labs(now - leaf->issued) > REISSUE_AFTER) {
		X509_free(leaf->certificate);
		leaf->certificate = certificate_issue(CERTIFICATE_SERVER, name, LIFETIME,
						      authority->leaf_key, &authority->issuer);
		leaf->generation = authority->generation;
		leaf->issued = now;
		text_print(leaf->name, sizeof(leaf->name), "%s", name);
	}

	ssl = leaf->certificate ? SSL_new(authority->context) : NULL;
	if (!ssl || !SSL_use_cert_and_key(ssl, leaf->certificate, authority->leaf_key, NULL, 1) ||
	    !SSL_add1_chain_cert(ssl, authority->issuer.certificate))
		return tls_error(err, "issue a certificate for %s", name);
	SSL_set_accept_state(ssl);
	*ret = take_ptr(&ssl);
	return 0;
}
