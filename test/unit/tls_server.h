/* An HTTPS server on loopback, which answers every request with `{}`. */
#pragma once

#include "lib/certificate.h"
#include "lib/fs.h"
#include "lib/listener.h"
#include "test/unit/peer.h"

#include <arpa/inet.h>

static struct {
	char ca_file[32]; /* for its clients */
	uint16_t port;
	SSL_CTX *tls;
	struct listener *listener;
	struct stream *streams[8];
	size_t n_streams;
	unsigned n_certificates; /* that clients have shown */
	char request[1024];	 /* the last */
} server;

static inline int server_note_certificate(UNUSED X509_STORE_CTX *chain, UNUSED void *ctx)
{
	server.n_certificates++;
	return true;
}

static inline ssize_t server_on_request(void *ctx, struct span bytes, UNUSED struct error *err)
{
	text_print(server.request, sizeof(server.request), "%.*s", SPAN_ARG(bytes));
	stream_write(*(struct stream **)ctx,
		     span_from("HTTP/1.1 200 X\r\nContent-Length: 2\r\n\r\n{}"));
	return (ssize_t)bytes.len;
}

static inline void server_on_closed(void *ctx, UNUSED const struct error *why)
{
	stream_free(take_ptr((struct stream **)ctx));
}

static inline void server_on_connection(UNUSED void *ctx, int fd)
{
	static const struct stream_handler handler = { .input = server_on_request,
						       .closed = server_on_closed,
						       .max_input = 4096,
						       .max_output = 4096 };
	struct stream **slot = &server.streams[server.n_streams++];

	*slot = stream_new(fd, &handler, slot);
	assert_int_equal(tls_accept(*slot, server.tls, NULL), 0);
}

/* Gives it a certificate under a new root, which the clients' file may be told of. */
static inline void server_certify(const char *name, bool trusted)
{
	auto_identity struct identity root = { 0 }, own = { 0 };
	auto_json json_t *pem = NULL;

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "root", 3600, NULL, &root, NULL), 0);
	assert_int_equal(identity_issue(CERTIFICATE_SERVER, name, 3600, &root, &own, NULL), 0);
	assert_true(SSL_CTX_use_cert_and_key(server.tls, own.certificate, own.key, NULL, 1));
	pem = identity_certificate_pem(&root);
	if (trusted)
		assert_int_equal(fs_replace(AT_FDCWD, server.ca_file,
					    span_from(json_string_value(pem)), 0600, NULL),
				 0);
}

static inline void server_start(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t len = sizeof(address);

	memset(&server, 0, sizeof(server));
	text_print(server.ca_file, sizeof(server.ca_file), "/tmp/test-ca-XXXXXX");
	close(mkstemp(server.ca_file));
	server.tls = SSL_CTX_new(TLS_server_method());
	SSL_CTX_set_verify(server.tls, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_cert_verify_callback(server.tls, server_note_certificate, NULL);
	assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
	assert_int_equal(listen(fd, 8), 0);
	getsockname(fd, (struct sockaddr *)&address, &len);
	server.port = ntohs(address.sin_port);
	server.listener = listener_new(fd, server_on_connection, NULL);
}

static inline void server_stop(void)
{
	listener_free(server.listener);
	for (size_t i = 0; i < server.n_streams; i++)
		stream_free(server.streams[i]);
	SSL_CTX_free(server.tls);
	loop_settle();
	unlink(server.ca_file);
}
