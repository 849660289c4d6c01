#include "lib/fetch/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#define ROOTS_DIRECTORY "/etc/ssl/certs"
#define PUBLIC_ROOTS ROOTS_DIRECTORY "/ca-certificates.crt"

void fetch_trust_done(struct fetch_trust *trust)
{
	buf_done(&trust->ca);
	buf_done(&trust->certificate);
	buf_done(&trust->key);
}

bool fetch_trust_equal(const struct fetch_trust *a, const struct fetch_trust *b)
{
	return span_equal(buf_span(&a->ca), buf_span(&b->ca)) &&
	       span_equal(buf_span(&a->certificate), buf_span(&b->certificate)) &&
	       span_equal(buf_span(&a->key), buf_span(&b->key));
}

static BIO *reader_of(const struct buf *pem)
{
	return BIO_new_mem_buf(buf_span(pem).ptr ?: (const void *)"", (int)pem->len);
}

static bool add_root(SSL_CTX *tls, X509 *certificate, UNUSED size_t index)
{
	return X509_STORE_add_cert(SSL_CTX_get_cert_store(tls), certificate);
}

static bool add_own(SSL_CTX *tls, X509 *certificate, size_t index)
{
	return index ? SSL_CTX_add1_chain_cert(tls, certificate)
		     : SSL_CTX_use_certificate(tls, certificate);
}

/* There must be one at least. */
static bool add_each(SSL_CTX *tls, const struct buf *pem, bool (*add)(SSL_CTX *, X509 *, size_t))
{
	auto_with(BIO_free) BIO *in = reader_of(pem);

	for (size_t i = 0; in; i++) {
		auto_with(X509_free) X509 *next = PEM_read_bio_X509(in, NULL, NULL, "");

		if (!next)
			return i > 0 &&
			       ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
		if (!add(tls, next, i))
			break;
	}
	return false;
}

static bool add_key(SSL_CTX *tls, const struct buf *pem)
{
	auto_with(BIO_free) BIO *in = reader_of(pem);
	auto_with(EVP_PKEY_free) EVP_PKEY *key =
		in ? PEM_read_bio_PrivateKey(in, NULL, NULL, "") : NULL;

	return key && SSL_CTX_use_PrivateKey(tls, key) && SSL_CTX_check_private_key(tls);
}

int fetch_trust_context(const struct fetch_trust *trust, SSL_CTX **ret, struct error *err)
{
	auto_with(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

	if (!tls)
		return tls_error(err, "set up TLS");
	if (trust->ca.len ? !add_each(tls, &trust->ca, add_root)
			  : !SSL_CTX_load_verify_locations(tls, PUBLIC_ROOTS, ROOTS_DIRECTORY))
		return tls_error(err, "read %s", trust->ca.len ? "the CA" : PUBLIC_ROOTS);
	/* A kubeconfig may have both in one file. */
	if (trust->certificate.len &&
	    (!add_each(tls, &trust->certificate, add_own) ||
	     !add_key(tls, trust->key.len ? &trust->key : &trust->certificate)))
		return tls_error(err, "read the client's certificate and key");
	ERR_clear_error();
	/* An operator may name an issuing CA without its root. */
	X509_STORE_set_flags(SSL_CTX_get_cert_store(tls), X509_V_FLAG_PARTIAL_CHAIN);
	*ret = take_ptr(&tls);
	return 0;
}
