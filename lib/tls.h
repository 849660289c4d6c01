/* TLS under a stream, for the links between our programs. */
#pragma once

#include "lib/stream.h"

#include <openssl/ssl.h>

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(SSL *, SSL_free)
DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)
DEFINE_CLEANUP(X509 *, X509_free)

/* "what: OpenSSL's reason". Empties OpenSSL's error queue and returns -EPROTO. */
#define tls_error(err, ...) error_with(err, EPROTO, tls_reason(), __VA_ARGS__)
const char *tls_reason(void);

/*
 * For a daemon's start. OpenSSL lists each kind of algorithm once, on first use, and never finds
 * one for which it had no memory then. NULL is the default library context.
 */
void tls_list_algorithms(OSSL_LIB_CTX *library);

/*
 * The verify callback for whoever expects a name. OpenSSL copies that for each check, and if there
 * is no memory for the copy, goes on and accepts any.
 */
int tls_demand_name(int ok, X509_STORE_CTX *chain);

/* A server's context that demands a client's certificate for that name, under that root in PEM. */
int tls_serve_one_client(X509 *certificate, EVP_PKEY *key, struct span root, const char *client,
			 SSL_CTX **ret, struct error *err);

/*
 * The handshake happens by itself; what is written meanwhile waits for it. On a stream that has TLS
 * already, as to a proxy, the new one runs within that.
 */
int tls_accept(struct stream *stream, SSL_CTX *context, struct error *err);
/* Demands a certificate for the name, under the context's roots. */
int tls_connect(struct stream *stream, SSL_CTX *context, const char *name, struct error *err);
/* The same for a server that is not ours: it may speak TLS 1.2, and the name may be an address. */
int tls_connect_outside(struct stream *stream, SSL_CTX *context, const char *name,
			struct error *err);
