#include "proxy/algorithms.h"

#include "lib/tls.h"
#include "test/unit/proxy/testing.h"

/* The cipher suites, and for the groups and signature schemes the length of the ClientHello. */
static void make_offer(OSSL_LIB_CTX *library, struct buf *out)
{
	auto_with(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new_ex(library, NULL, TLS_client_method());
	auto_with(SSL_free) SSL *ssl = SSL_new(tls);
	STACK_OF(SSL_CIPHER) *ciphers = SSL_get1_supported_ciphers(ssl);

	for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); i++)
		buf_printf(out, "%s ", SSL_CIPHER_get_name(sk_SSL_CIPHER_value(ciphers, i)));
	sk_SSL_CIPHER_free(ciphers);
	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	SSL_connect(ssl);
	assert_true(BIO_pending(SSL_get_wbio(ssl)) > 100);
	buf_printf(out, "in %d bytes%c", BIO_pending(SSL_get_wbio(ssl)), '\0');
}

static void a_client_offers_all_that_it_would(UNUSED void **state)
{
	auto_buf struct buf ours = { 0 }, whole = { 0 };

	make_offer(algorithms_for_tls(), &ours);
	make_offer(NULL, &whole);
	assert_string_equal(ours.data, whole.data);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_client_offers_all_that_it_would) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
