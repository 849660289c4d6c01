/* Who a client is to an API server on loopback, and which server it believes. */
#include "lib/certificate.h"
#include "lib/fs.h"
#include "lib/kube/client.h"
#include "lib/listener.h"
#include "test/unit/controller/fixture.h"
#include "test/unit/peer.h"

#include <arpa/inet.h>

static struct {
	char ca_file[32];
	SSL_CTX *tls;
	struct listener *listener;
	struct stream *streams[8];
	size_t n_streams;
	unsigned n_certificates; /* that clients have shown */
	char request[1024];
	struct kube_client *client;
	bool done;
	struct error failure;
} test;

static int note_certificate(UNUSED X509_STORE_CTX *chain, UNUSED void *ctx)
{
	test.n_certificates++;
	return true;
}

static ssize_t on_request(void *ctx, struct span bytes, UNUSED struct error *err)
{
	text_print(test.request, sizeof(test.request), "%.*s", SPAN_ARG(bytes));
	stream_write(*(struct stream **)ctx,
		     span_from("HTTP/1.1 200 X\r\nContent-Length: 2\r\n\r\n{}"));
	return (ssize_t)bytes.len;
}

static void on_closed(void *ctx, UNUSED const struct error *why)
{
	stream_free(take_ptr((struct stream **)ctx));
}

static void on_connection(UNUSED void *ctx, int fd)
{
	static const struct stream_handler handler = {
		.input = on_request, .closed = on_closed, .max_input = 4096, .max_output = 4096
	};
	struct stream **slot = &test.streams[test.n_streams++];

	*slot = stream_new(fd, &handler, slot);
	assert_int_equal(tls_accept(*slot, test.tls, NULL), 0);
}

/* Takes the text. */
static void set_pem(struct buf *out, json_t *pem)
{
	buf_append(out, span_from(json_string_value(pem)));
	json_decref(pem);
}

/* Gives the server a certificate under a new root, which the client's file may be told of. */
static void certify(const char *name, bool trusted)
{
	auto_identity struct identity root = { 0 }, server = { 0 };
	auto_buf struct buf pem = { 0 };

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "root", 3600, NULL, &root, NULL), 0);
	assert_int_equal(identity_issue(CERTIFICATE_SERVER, name, 3600, &root, &server, NULL), 0);
	assert_true(SSL_CTX_use_cert_and_key(test.tls, server.certificate, server.key, NULL, 1));
	set_pem(&pem, identity_certificate_pem(&root));
	if (trusted)
		assert_int_equal(fs_replace(AT_FDCWD, test.ca_file, buf_span(&pem), 0600, NULL), 0);
}

static int connect_to(const char *host)
{
	struct kube_config *config = calloc(1, sizeof(*config));
	auto_identity struct identity own = { 0 };
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t len = sizeof(address);

	assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
	assert_int_equal(listen(fd, 8), 0);
	getsockname(fd, (struct sockaddr *)&address, &len);
	test.listener = listener_new(fd, on_connection, NULL);
	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "admin", 3600, NULL, &own, NULL), 0);
	set_pem(&config->certificate.data, identity_certificate_pem(&own));
	set_pem(&config->key.data, identity_key_pem(&own));
	config->ca.file = strdup(test.ca_file);
	config->server = text_format("https://%s:%d/cluster", host, ntohs(address.sin_port));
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
	text_print(test.ca_file, sizeof(test.ca_file), "/tmp/kube-ca-XXXXXX");
	close(mkstemp(test.ca_file));
	test.tls = SSL_CTX_new(TLS_server_method());
	SSL_CTX_set_verify(test.tls, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_cert_verify_callback(test.tls, note_certificate, NULL);
	return 0;
}

static int tear_down(UNUSED void **state)
{
	kube_client_free(test.client);
	listener_free(test.listener);
	for (size_t i = 0; i < test.n_streams; i++)
		stream_free(test.streams[i]);
	SSL_CTX_free(test.tls);
	loop_settle();
	return unlink(test.ca_file);
}

static void a_borrowed_token_never_goes_with_the_own_certificate(UNUSED void **state)
{
	certify("localhost", true);
	assert_int_equal(connect_to("localhost"), 0);
	assert_int_equal(call(NULL), 0);
	assert_says(test.request, "GET /cluster/api ");
	assert_int_equal(call("theirs"), 0);
	assert_says(test.request, "Bearer theirs\r\n");
	assert_int_equal(test.n_streams, 2);
	assert_int_equal(test.n_certificates, 1);
}

static void a_stranger_gets_nothing_until_the_file_vouches_for_it(UNUSED void **state)
{
	certify("localhost", true);
	assert_int_equal(connect_to("localhost"), 0);
	certify("localhost", false);
	assert_int_equal(call(NULL), ECONNABORTED);
	assert_says(test.failure.message, "certificate");
	assert_string_equal(test.request, "");
	assert_true(kube_client_is_cut_off(test.client));
	certify("localhost", true);
	assert_int_equal(call(NULL), 0);
	assert_false(kube_client_is_cut_off(test.client));
}

static void an_address_must_be_in_the_certificate(UNUSED void **state)
{
	certify("localhost", true);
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
