#include "lib/tls.h"

#include "lib/hostname.h"
#include "lib/ip.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <openssl/decoder.h>
#include <openssl/encoder.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

const char *tls_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	ERR_clear_error();
	return reason ? reason : "unknown TLS error";
}

void tls_list_algorithms(OSSL_LIB_CTX *library)
{
	EVP_CIPHER_free(EVP_CIPHER_fetch(library, "AES-128-GCM", NULL));
	EVP_KDF_free(EVP_KDF_fetch(library, "HKDF", NULL));
	EVP_KEYEXCH_free(EVP_KEYEXCH_fetch(library, "ECDH", NULL));
	EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(library, "EC", NULL));
	EVP_MAC_free(EVP_MAC_fetch(library, "HMAC", NULL));
	EVP_MD_free(EVP_MD_fetch(library, "SHA256", NULL));
	EVP_RAND_free(EVP_RAND_fetch(library, "CTR-DRBG", NULL));
	EVP_SIGNATURE_free(EVP_SIGNATURE_fetch(library, "ECDSA", NULL));
	OSSL_DECODER_free(OSSL_DECODER_fetch(library, "EC", NULL));
	OSSL_ENCODER_free(OSSL_ENCODER_fetch(library, "EC", NULL));
}

static ssize_t outcome(SSL *ssl, int result, size_t n, unsigned *wait, struct error *err)
{
	long verdict;

	switch (SSL_get_error(ssl, result)) {
	case SSL_ERROR_NONE:
		return (ssize_t)n;
	case SSL_ERROR_WANT_READ:
		*wait = WATCH_READ;
		return -EAGAIN;
	case SSL_ERROR_WANT_WRITE:
		*wait = WATCH_WRITE;
		return -EAGAIN;
	case SSL_ERROR_ZERO_RETURN:
		return error_msg(err, ECONNRESET, "connection closed");
	case SSL_ERROR_SYSCALL:
		return error_set(err, errno ? errno : ECONNRESET, "TLS");
	default:
		verdict = SSL_get_verify_result(ssl);
		if (verdict == X509_V_OK)
			return tls_error(err, "TLS");
		return error_msg(err, EPROTO, "the peer's certificate: %s",
				 X509_verify_cert_error_string(verdict));
	}
}

static ssize_t tls_read(void *ssl, void *out, size_t len, unsigned *wait, struct error *err)
{
	size_t n = 0;
	int result;

	ERR_clear_error();
	result = SSL_read_ex(ssl, out, len, &n);
	return outcome(ssl, result, n, wait, err);
}

static ssize_t tls_write(void *ssl, struct span bytes, unsigned *wait, struct error *err)
{
	size_t n = 0;
	int result;

	ERR_clear_error();
	result = SSL_write_ex(ssl, bytes.ptr, bytes.len, &n);
	return outcome(ssl, result, n, wait, err);
}

static bool tls_pending(void *ssl)
{
	return SSL_pending(ssl) > 0 || BIO_pending(SSL_get_rbio(ssl)) > 0;
}

static void tls_free(void *ssl)
{
	SSL_free(ssl);
}

int tls_demand_name(int ok, X509_STORE_CTX *chain)
{
	X509_VERIFY_PARAM *wanted = X509_STORE_CTX_get0_param(chain);
	char *address;

	if (!ok || X509_VERIFY_PARAM_get0_host(wanted, 0))
		return ok;
	address = X509_VERIFY_PARAM_get1_ip_asc(wanted);
	if (address) {
		OPENSSL_free(address);
		return ok;
	}
	X509_STORE_CTX_set_error(chain, X509_V_ERR_OUT_OF_MEM);
	return false;
}

/* OpenSSL lets a certificate that names no usage serve for any. */
static int demand_usage(int ok, X509_STORE_CTX *chain)
{
	ok = tls_demand_name(ok, chain);
	if (!ok || X509_get_extension_flags(X509_STORE_CTX_get0_cert(chain)) & EXFLAG_XKUSAGE)
		return ok;
	X509_STORE_CTX_set_error(chain, X509_V_ERR_INVALID_PURPOSE);
	return false;
}

int tls_serve_one_client(X509 *certificate, EVP_PKEY *key, struct span root, const char *client,
			 SSL_CTX **ret, struct error *err)
{
	auto_with(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
	auto_with(BIO_free) BIO *in = BIO_new_mem_buf(root.ptr, (int)root.len);
	auto_with(X509_free) X509 *anchor = in ? PEM_read_bio_X509(in, NULL, NULL, "") : NULL;

	if (!tls || !anchor || !X509_STORE_add_cert(SSL_CTX_get_cert_store(tls), anchor) ||
	    !SSL_CTX_use_certificate(tls, certificate) || !SSL_CTX_use_PrivateKey(tls, key) ||
	    !SSL_CTX_set_num_tickets(tls, 0) ||
	    !X509_VERIFY_PARAM_set1_host(SSL_CTX_get0_param(tls), client, 0))
		return tls_error(err, "set up TLS");
	X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(tls),
					X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
						X509_CHECK_FLAG_NO_WILDCARDS);
	SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, demand_usage);
	SSL_CTX_set_mode(tls, SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_RELEASE_BUFFERS);
	*ret = take_ptr(&tls);
	return 0;
}

static bool set_name(SSL *ssl, const char *name)
{
	size_t len = strlen(name);
	struct ip_addr address;
	char bare[HOSTNAME_SIZE];

	/* RFC 6066, 3: an address is no server name, and a name has no final dot. */
	if (ip_parse(name, &address) == 0)
		return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name);
	len -= len > 1 && name[len - 1] == '.';
	SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	return text_print(bare, sizeof(bare), "%.*s", (int)len, name) >= 0 &&
	       SSL_set1_host(ssl, bare) && SSL_set_tlsext_host_name(ssl, bare);
}

/* On success it takes the outer connection. */
static bool run_within(SSL *ssl, SSL *outer)
{
	BIO *bio = BIO_new(BIO_f_ssl());

	if (!bio)
		return false;
	/* The descriptor may be closed by the time that it is freed. */
	SSL_set_quiet_shutdown(outer, true);
	BIO_set_ssl(bio, outer, BIO_CLOSE);
	SSL_set_bio(ssl, bio, bio);
	return true;
}

static int start(struct stream *stream, SSL_CTX *context, const char *name, int min_version,
		 struct error *err)
{
	static const struct stream_filter filter = { tls_read, tls_write, tls_pending, tls_free };
	auto_with(SSL_free) SSL *ssl = SSL_new(context);
	SSL *outer = stream_filter_state(stream, &filter);

	if (!ssl || !SSL_set_min_proto_version(ssl, min_version) ||
	    (name && !set_name(ssl, name)) ||
	    !(outer ? run_within(ssl, outer) : SSL_set_fd(ssl, stream_fd(stream))))
		return tls_error(err, "set up TLS");
	SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
				  SSL_MODE_RELEASE_BUFFERS);
	/* Messages carry their own length, so a cut cannot pass for an end. */
	SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_CLEANSE_PLAINTEXT);
	if (name) {
		SSL_set_verify(ssl, SSL_VERIFY_PEER, tls_demand_name);
		SSL_set_connect_state(ssl);
	} else {
		SSL_set_accept_state(ssl);
	}
	stream_set_filter(stream, &filter, take_ptr(&ssl));
	return 0;
}

int tls_accept(struct stream *stream, SSL_CTX *context, struct error *err)
{
	return start(stream, context, NULL, TLS1_3_VERSION, err);
}

int tls_connect(struct stream *stream, SSL_CTX *context, const char *name, struct error *err)
{
	return start(stream, context, name, TLS1_3_VERSION, err);
}

int tls_connect_outside(struct stream *stream, SSL_CTX *context, const char *name,
			struct error *err)
{
	return start(stream, context, name, TLS1_2_VERSION, err);
}
