#include "proxy/authority.h"

#include "lib/certificate.h"
#include "lib/hostname.h"
#include "lib/text.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <utlist.h>

#define DAY (24L * 60 * 60)
#define LIFETIME (7 * DAY)
#define REISSUE_AFTER DAY
#define MAX_LEAVES 64

struct authority {
	uint64_t generation;
	struct identity issuer;
	time_t expires;
	STACK_OF(X509) * chain; /* the issuer's certificate, then those above it */
	EVP_PKEY *leaf_key;	/* one for every leaf, since none leaves this process */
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
		bool is_h2 = span_equal(protocol, span_from("h2"));

		if (is_h2 || span_equal(protocol, span_from("http/1.1"))) {
			*ret = protocol.ptr;
			*ret_len = protocol.len;
			result = SSL_TLSEXT_ERR_OK;
		}
		if (is_h2)
			break;
		if (result != SSL_TLSEXT_ERR_OK && span_equal(protocol, span_from("http/1.0")))
			result = SSL_TLSEXT_ERR_NOACK;
	}
	return result;
}

static int read_issuer(struct authority *authority, const char *certificates, const char *key,
		       struct error *err)
{
	auto_with(BIO_free) BIO *chain_pem = BIO_new_mem_buf(certificates ?: "", -1);
	auto_with(BIO_free) BIO *key_pem = BIO_new_mem_buf(key ?: "", -1);
	struct identity *issuer = &authority->issuer;
	X509 *certificate;
	struct tm end;

	authority->chain = sk_X509_new_null();
	if (!chain_pem || !key_pem || !authority->chain)
		return error_oom(err);
	while ((certificate = PEM_read_bio_X509(chain_pem, NULL, NULL, ""))) {
		if (!sk_X509_push(authority->chain, certificate)) {
			X509_free(certificate);
			return error_oom(err);
		}
	}
	if (sk_X509_num(authority->chain) == 0 ||
	    ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
		return tls_error(err, "read the node's certificate authority");
	ERR_clear_error();

	issuer->certificate = X509_dup(sk_X509_value(authority->chain, 0));
	issuer->key = PEM_read_bio_PrivateKey(key_pem, NULL, NULL, "");
	if (!issuer->certificate || !issuer->key ||
	    !X509_check_private_key(issuer->certificate, issuer->key))
		return tls_error(err, "read the key of the node's certificate authority");
	if (!ASN1_TIME_to_tm(X509_get0_notAfter(issuer->certificate), &end))
		return tls_error(err, "read when the node's certificate authority expires");
	authority->expires = timegm(&end);
	return 0;
}

int authority_new(const char *certificate, const char *key, struct authority **ret,
		  struct error *err)
{
	auto_with(authority_free) struct authority *authority = calloc(1, sizeof(*authority));
	static uint64_t last_generation;
	int r = authority ? read_issuer(authority, certificate, key, err) : error_oom(err);

	if (r < 0)
		return r;
	authority->generation = ++last_generation;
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
	sk_X509_pop_free(authority->chain, X509_free);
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

	if (authority->expires <= now)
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
	if (!ssl ||
	    !SSL_use_cert_and_key(ssl, leaf->certificate, authority->leaf_key, authority->chain, 1))
		return tls_error(err, "issue a certificate for %s", name);
	SSL_set_accept_state(ssl);
	*ret = take_ptr(&ssl);
	return 0;
}
