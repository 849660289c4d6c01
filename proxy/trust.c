#include "proxy/trust.h"

#include "proxy/algorithms.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

int trust_new(const char *roots, SSL_CTX **ret, struct error *err)
{
	static const uint8_t protocols[] = "\x08http/1.1";
	OSSL_LIB_CTX *library = algorithms_for_tls();
	auto_with(SSL_CTX_free) SSL_CTX *context =
		SSL_CTX_new_ex(library, NULL, TLS_client_method());
	auto_with(BIO_free) BIO *pem = BIO_new_mem_buf(roots ?: "", -1);

	if (!context || !pem || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
	    SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1) != 0)
		return tls_error(err, "set up TLS toward upstreams");
	for (int left = BIO_pending(pem), before = 0; left > 0 && left != before;
	     before = left, left = BIO_pending(pem)) {
		auto_with(X509_free) X509 *root = X509_new_ex(library, NULL);

		if (!root)
			return error_oom(err);
		if (!PEM_read_bio_X509(pem, &root, NULL, ""))
			continue;
		/* This reads its extensions, which a handshake short of memory would spoil for
		 * good. */
		X509_check_purpose(root, -1, 0);
		if (!X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root))
			return tls_error(err, "add a root");
	}
	ERR_clear_error();

	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, tls_demand_name);
	/* Sessions would be state that sandboxes share. */
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CLEANSE_PLAINTEXT);
	*ret = take_ptr(&context);
	return 0;
}

int trust_expect(SSL_CTX *trust, const char *name, SSL **ret, struct error *err)
{
	auto_with(SSL_free) SSL *ssl = NULL;

	if (!trust)
		return error_msg(err, ENOENT, "the node has no roots to verify %s with", name);
	ssl = SSL_new(trust);
	if (!ssl || !SSL_set1_host(ssl, name) || !SSL_set_tlsext_host_name(ssl, name))
		return tls_error(err, "set up TLS toward %s", name);
	SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
				       X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
	SSL_set_connect_state(ssl);
	*ret = take_ptr(&ssl);
	return 0;
}

int trust_offer_h2(SSL *ssl, struct error *err)
{
	static const uint8_t protocols[] = "\x02h2\x08http/1.1";

	if (SSL_set_alpn_protos(ssl, protocols, sizeof(protocols) - 1) != 0)
		return tls_error(err, "offer HTTP/2");
	return 0;
}
