#include "proxy/trust.h"

#include "lib/certificate.h"
#include "test/unit/proxy/testing.h"

#include <openssl/err.h>
#include <sanitizer/lsan_interface.h>

#define NAME "api.example.test"

/* Counts down to the allocation that fails, of those for lists and for certificates. */
static int countdown;

static void *scarce_malloc(size_t size, const char *file, UNUSED int line)
{
	bool counts = strstr(file, "/x509/") || strstr(file, "/stack/");

	return counts && countdown > 0 && --countdown == 0 ? NULL : malloc(size);
}

/* Leaves the countdown above 0 if the client did not come to that allocation. */
static bool is_accepted(SSL_CTX *trust, SSL_CTX *origin, int failing)
{
	auto_with(SSL_free) SSL *server = SSL_new(origin), *client = NULL;
	BIO *ours, *theirs;
	bool accepted;

	assert_int_equal(trust_expect(trust, NAME, &client, NULL), 0);
	assert_true(BIO_new_bio_pair(&ours, 0, &theirs, 0));
	SSL_set_bio(client, ours, ours);
	SSL_set_bio(server, theirs, theirs);
	SSL_connect(client);
	SSL_accept(server);
	countdown = failing;
	/* OpenSSL leaks on some of these paths. */
	__lsan_disable();
	accepted = SSL_connect(client) == 1;
	__lsan_enable();
	ERR_clear_error();
	return accepted;
}

static SSL_CTX *origin_new(const char *name, const struct identity *root)
{
	SSL_CTX *origin = SSL_CTX_new(TLS_server_method());
	auto_identity struct identity leaf = { 0 };

	assert_int_equal(identity_issue(CERTIFICATE_SERVER, name, 60, root, &leaf, NULL), 0);
	assert_true(SSL_CTX_use_cert_and_key(origin, leaf.certificate, leaf.key, NULL, 1));
	return origin;
}

static void no_failed_allocation_lets_another_name_pass(UNUSED void **state)
{
	auto_with(SSL_CTX_free) SSL_CTX *trust = NULL, *right = NULL, *wrong = NULL;
	auto_identity struct identity root = { 0 };
	auto_json json_t *pem = NULL;
	int failing = 0;

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "root", 60, NULL, &root, NULL), 0);
	pem = identity_certificate_pem(&root);
	assert_int_equal(trust_new(json_string_value(pem), &trust, NULL), 0);
	right = origin_new(NAME, &root);
	wrong = origin_new("elsewhere.test", &root);
	while (countdown == 0)
		assert_false(is_accepted(trust, wrong, ++failing));
	countdown = 0;
	assert_true(failing > 20);
	assert_true(is_accepted(trust, right, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_failed_allocation_lets_another_name_pass),
	};

	if (!CRYPTO_set_mem_functions(scarce_malloc, NULL, NULL))
		return EXIT_FAILURE;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
