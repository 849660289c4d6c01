#include "controller/vault/mint_https.h"

#include "test/unit/controller/fixture.h"
#include "test/unit/tls_server.h"

static struct {
	struct settings settings;
	struct mint_https *https;
	bool refuses, done;
	struct ip_addr address;
	struct error failure;
} test;

static int permit(UNUSED void *ctx, struct ip_addr address, struct error *err)
{
	if (test.refuses || !text_equal(IP_TEXT(address), "127.0.0.1"))
		return error_msg(err, EACCES, "not there");
	return 0;
}

static void on_done(UNUSED void *ctx, const struct mint_answer *answer, const struct error *failure)
{
	test.done = true;
	test.failure = failure ? *failure : (struct error){ 0 };
	if (failure)
		return;
	assert_int_equal(answer->status, 200);
	assert_true(span_equal(answer->body, span_from("{}")));
	test.address = answer->address;
}

static int post(void)
{
	static const struct mint_post_handler handler = { permit, on_done };
	auto_json json_t *endpoint =
		parse("{'host':'localhost','url':'https://localhost:%u/token?a=b'}", server.port);
	struct mint_request request = { 0 };
	struct mint_post *made = NULL;

	test.done = false;
	buf_append(&request.body, span_from("hush"));
	assert_int_equal(mint_post_new(test.https, endpoint, &request, &handler, NULL, &made, NULL),
			 0);
	run_until(test.done);
	mint_post_free(made);
	return test.failure.code;
}

static int set_up(UNUSED void **state)
{
	memset(&test, 0, sizeof(test));
	server_start();
	test.settings = (struct settings){ .cluster_domain = "cluster.local",
					   .public_roots = server.ca_file,
					   .upstream_roots = server.ca_file,
					   .upstream_proxy = "/nonexistent" };
	test.https = mint_https_new(&test.settings);
	return 0;
}

static int tear_down(UNUSED void **state)
{
	mint_https_free(test.https);
	server_stop();
	return 0;
}

static void each_request_needs_a_permit_and_has_a_connection_of_its_own(UNUSED void **state)
{
	server_certify("localhost", true);
	assert_int_equal(post(), 0);
	assert_says(server.request, "POST /token?a=b HTTP/1.1\r\n");
	assert_says(server.request, "Content-Length: 4\r\n\r\nhush");
	assert_string_equal(IP_TEXT(test.address), "127.0.0.1");
	assert_int_equal(post(), 0);
	test.refuses = true;
	assert_int_equal(post(), EACCES);
	assert_int_equal(server.n_streams, 2);
}

static void only_the_named_host_under_the_present_roots_hears_the_secret(UNUSED void **state)
{
	server_certify("other.test", true);
	assert_int_not_equal(post(), 0);
	assert_says(test.failure.message, "hostname mismatch");
	server_certify("localhost", false);
	assert_int_not_equal(post(), 0);
	assert_string_equal(server.request, "");
	server_certify("localhost", true);
	assert_int_equal(post(), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_request_needs_a_permit_and_has_a_connection_of_its_own),
		TEST(only_the_named_host_under_the_present_roots_hears_the_secret),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
