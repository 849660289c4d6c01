/* The input is what a client sends after the handshake. */
#include "gateway/console/socket.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int echo(void *socket, bool is_text, struct span bytes, UNUSED struct error *err)
{
	assert(bytes.len <= SOCKET_MAX_MESSAGE);
	return socket_send(socket, is_text, bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct socket socket = { .message = echo, .ctx = &socket };

	assert(socket_init(&socket) == 0);
	socket_feed(&socket, SPAN(data, size), NULL);
	socket_close(&socket);
	/* Nothing is amplified: a reply has no mask, and only the closing frame is extra. */
	assert(socket.output.len <= size + 4);
	socket_done(&socket);
	return 0;
}
