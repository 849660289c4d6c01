#include "gateway/console/socket.h"
#include "test/unit/gateway/preview_testing.h"

/* The key is that of RFC 6455, 1.3. */
#define HANDSHAKE                                             \
	"Upgrade: WebSocket\r\nSec-WebSocket-Version: 13\r\n" \
	"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
#define MASK "\0\0\0\0"

static void a_handshake_needs_the_subprotocol(UNUSED void **state)
{
	char accept[WEBSOCKET_ACCEPT_LEN + 1];

	assert_int_equal(socket_accept(get("/", HANDSHAKE "Sec-WebSocket-Protocol: a, b\r\n"), "b",
				       accept, NULL),
			 0);
	assert_string_equal(accept, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
	assert_int_equal(socket_accept(get("/", HANDSHAKE "Sec-WebSocket-Protocol: ab\r\n"), "b",
				       accept, NULL),
			 -EINVAL);
	assert_int_equal(
		socket_accept(get("/", "Sec-WebSocket-Protocol: b\r\n"), "b", accept, NULL),
		-EINVAL);
}

static int note(void *ctx, bool is_text, struct span bytes, UNUSED struct error *err)
{
	return buf_printf(ctx, "%s", is_text ? "text " : "binary ") ?: buf_append(ctx, bytes);
}

static void frames_read_the_same_however_they_are_cut(UNUSED void **state)
{
	const struct {
		struct span frames;
		const char *messages;
		struct span reply;
		int result;
	} cases[] = {
		{ BYTES("\x01\x81" MASK "a\x89\x81" MASK "p\x80\x81" MASK "b\x82\x81" MASK "c"),
		  "text abbinary c", BYTES("\x8a\x01p"), 0 },
		{ BYTES("\x88\x80" MASK), "", BYTES("\x88\x00"), -ESHUTDOWN },
		/* Not masked, not UTF-8, and too large */
		{ BYTES("\x82\x01z"), "", BYTES("\x88\x02\x03\xea"), -ESHUTDOWN },
		{ BYTES("\x81\x81" MASK "\xff"), "", BYTES("\x88\x02\x03\xef"), -ESHUTDOWN },
		{ BYTES("\x82\xff\0\0\0\0\0\1\0\1" MASK "z"), "", BYTES("\x88\x02\x03\xf1"),
		  -ESHUTDOWN },
		{ BYTES("\x02\x80" MASK), "", BYTES(""), -EPROTO },
	};

	for (size_t i = 0; i < 50 * ARRAY_SIZE(cases); i++) {
		auto_buf struct buf messages = { 0 };
		struct socket socket = { .message = note, .ctx = &messages };
		size_t n = i % ARRAY_SIZE(cases);
		struct span rest = cases[n].frames, piece;
		int r = socket_init(&socket);

		while (r == 0 && rest.len && span_take(&rest, 1 + random_below(rest.len), &piece))
			r = socket_feed(&socket, piece, NULL);
		assert_int_equal(r, cases[n].result);
		assert_text(buf_span(&messages), cases[n].messages);
		assert_true(span_equal(buf_span(&socket.output), cases[n].reply));
		socket_done(&socket);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_handshake_needs_the_subprotocol),
		cmocka_unit_test(frames_read_the_same_however_they_are_cut),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
