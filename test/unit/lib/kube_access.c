/* Who a client is to an API server on loopback, and which server it believes. */
#include "lib/kube/client.h"
#include "test/unit/controller/fixture.h"
#include "test/unit/tls_server.h"

static struct {
	struct kube_client *client;
	bool done;
	struct error failure;
} test;

/* Takes the text. */
static void set_pem(struct buf *out, json_t *pem)
{
	buf_append(out, span_from(json_string_value(pem)));
	json_decref(pem);
}

static int connect_to(const char *host)
{
	struct kube_config *config = calloc(1, sizeof(*config));
	auto_identity struct identity own = { 0 };

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "admin", 3600, NULL, &own, NULL), 0);
	set_pem(&config->certificate.data, identity_certificate_pem(&own));
	set_pem(&config->key.data, identity_key_pem(&own));
	config->ca.file = strdup(server.ca_file);
	config->server = text_format("https://%s:%d/cluster", host, server.port);
	return kube_client_new(config, &test.client, NULL);
}

static void on_reply(UNUSED void *ctx, UNUSED json_t *body, const struct error *failure)
{
	test.done = true;
	test.failure = failure ? *failure : (struct error){ 0 };
}

/* With a token, as that caller. */
static int call(const char *token)
{
	test.done = false;
	if (token)
		kube_send_as(test.client, span_from(token), KUBE_GET, "/api", NULL, on_reply, NULL);
	else
		kube_send(test.client, KUBE_GET, "/api", NULL, on_reply, NULL);
	run_until(test.done);
	return test.failure.code;
}

static int set_up(UNUSED void **state)
{
	memset(&test, 0, sizeof(test));
	server_start();
	return 0;
}

static int tear_down(UNUSED void **state)
{
	kube_client_free(test.client);
	server_stop();
	return 0;
}

static void a_borrowed_token_never_goes_with_the_own_certificate(UNUSED void **state)
{
	server_certify("localhost", true);
	assert_int_equal(connect_to("localhost"), 0);
	assert_int_equal(call(NULL), 0);
	assert_says(server.request, "GET /cluster/api ");
	assert_int_equal(call("theirs"), 0);
	assert_says(server.request, "Bearer theirs\r\n");
	assert_int_equal(server.n_streams, 2);
	assert_int_equal(server.n_certificates, 1);
}

static void a_stranger_gets_nothing_until_the_file_vouches_for_it(UNUSED void **state)
{
	server_certify("localhost", true);
	assert_int_equal(connect_to("localhost"), 0);
	server_certify("localhost", false);
	assert_int_equal(call(NULL), ECONNABORTED);
	assert_says(test.failure.message, "certificate");
	assert_string_equal(server.request, "");
	assert_true(kube_client_is_cut_off(test.client));
	server_certify("localhost", true);
	assert_int_equal(call(NULL), 0);
	assert_false(kube_client_is_cut_off(test.client));
}

static void an_address_must_be_in_the_certificate(UNUSED void **state)
{
	server_certify("localhost", true);
	assert_int_equal(connect_to("127.0.0.1"), 0);
	assert_int_equal(call(NULL), ECONNABORTED);
	assert_says(test.failure.message, "IP address mismatch");
}

static void an_empty_ca_is_not_the_public_roots(UNUSED void **state)
{
	assert_int_equal(connect_to("localhost"), -EINVAL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_borrowed_token_never_goes_with_the_own_certificate),
		TEST(a_stranger_gets_nothing_until_the_file_vouches_for_it),
		TEST(an_address_must_be_in_the_certificate),
		TEST(an_empty_ca_is_not_the_public_roots),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
