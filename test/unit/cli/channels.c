#include "cli/kube/channels.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) SPAN(literal, sizeof(literal) - 1)
#define auto_channels __attribute__((cleanup(channels_done)))
/* The example of RFC 6455 */
#define KEY "dGhlIHNhbXBsZSBub25jZQ=="
#define ACCEPTED "HTTP/1.1 101 Go\r\nsec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"
#define PROTOCOL "Sec-WebSocket-Protocol: " CHANNELS_PROTOCOL "\r\n"

static void messages_are_sorted_however_they_are_cut(UNUSED void **state)
{
	/* An empty greeting; a message in three fragments, with a ping among them; more; a close.
	 */
	const struct span stream = BYTES("\x82\x01\x01"
					 "\x02\x00"
					 "\x00\x03\x01ou"
					 "\x89\x02\x02p"
					 "\x80\x02\x02t"
					 "\x82\x03\x02no"
					 "\x82\x15\x03{\"status\":\"Success\"}"
					 "\x88\x00");
	unsigned seed = 1;

	for (int round = 0; round < 100; round++) {
		auto_channels struct channels channels;
		struct span rest = stream, piece;

		assert_int_equal(channels_init(&channels), 0);
		while (rest.len > 0 && span_take(&rest, 1 + rand_r(&seed) % rest.len, &piece))
			assert_int_equal(channels_feed(&channels, piece, NULL), 0);
		assert_true(span_equal(buf_span(&channels.out), BYTES("ou\x02t")));
		assert_true(span_equal(buf_span(&channels.errors), BYTES("no")));
		assert_true(channels.closed && channels.to_send.len > 0);
		assert_int_equal(channels_exit_status(&channels, NULL), 0);
	}
}

static void a_port_forward_drops_its_greetings(UNUSED void **state)
{
	auto_channels struct channels channels;
	struct error err;

	assert_int_equal(channels_init(&channels), 0);
	channels.forwards = true;
	assert_int_equal(channels_feed(&channels,
				       BYTES("\x82\x02\x00\x16"
					     "\x82\x03\x01\x16\x00"
					     "\x82\x04\x00\x00hi"),
				       NULL),
			 0);
	assert_true(span_equal(buf_span(&channels.out), BYTES("hi")));
	assert_int_equal(channels_exit_status(&channels, NULL), 0);
	assert_int_equal(channels_feed(&channels, BYTES("\x82\x03\x01no"), NULL), 0);
	assert_int_equal(channels_exit_status(&channels, &err), -ECONNREFUSED);
	assert_string_equal(err.message, "no");
}

static void input_goes_masked_on_the_first_channel(UNUSED void **state)
{
	auto_channels struct channels channels;
	struct span sent;

	assert_int_equal(channels_init(&channels), 0);
	assert_int_equal(channels_send(&channels, BYTES("in")), 0);
	sent = buf_span(&channels.to_send);
	assert_int_equal(sent.len, 9);
	assert_memory_equal(sent.ptr, "\x82\x83", 2);
	for (size_t i = 0; sent.ptr && i < 3; i++)
		assert_int_equal(sent.ptr[6 + i] ^ sent.ptr[2 + i], "\0in"[i]);
}

static int status_of(const char *text)
{
	return channels_exit_status(
		&(struct channels){ .status = { .data = (uint8_t *)text, .len = strlen(text) } },
		NULL);
}

static void only_a_whole_success_is_one(UNUSED void **state)
{
	assert_int_equal(status_of(""), -ECONNRESET);
	assert_int_equal(status_of("{\"status\":\"Success\""), -ECONNRESET);
	assert_int_equal(status_of("{\"status\":\"Failure\"}"), -ENOEXEC);
	assert_int_equal(status_of("{\"details\":{\"causes\":[{\"reason\":\"ExitCode\",\"message\":"
				   "\"137\"}]}}"),
			 137);
}

static void a_broken_protocol_is_an_error(UNUSED void **state)
{
	const struct span cases[] = { BYTES("\x82\x02\x09x"), BYTES("\x80\x01\x01"),
				      BYTES("\xf2\x01\x01") };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_channels struct channels channels;

		assert_int_equal(channels_init(&channels), 0);
		assert_int_equal(channels_feed(&channels, cases[i], NULL), -EPROTO);
	}
}

static void an_upgrade_must_answer_the_key(UNUSED void **state)
{
	struct upgrade_answer answer;

	assert_int_equal(channels_parse_upgrade(BYTES(ACCEPTED PROTOCOL), KEY, &answer), 0);
	assert_int_equal(channels_parse_upgrade(BYTES(ACCEPTED PROTOCOL "\r\nrest"), KEY, &answer),
			 1);
	assert_true(answer.status == 101 && span_equal(answer.rest, BYTES("rest")));
	assert_int_equal(channels_parse_upgrade(BYTES(ACCEPTED PROTOCOL "\r\n"), "other", &answer),
			 -EPROTO);
	assert_int_equal(channels_parse_upgrade(BYTES(ACCEPTED "\r\n"), KEY, &answer), -EPROTO);
	assert_int_equal(channels_parse_upgrade(BYTES("HTTP/1.1 403 No\r\n\r\n"), KEY, &answer), 1);
	assert_int_equal(answer.status, 403);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(messages_are_sorted_however_they_are_cut),
		cmocka_unit_test(a_port_forward_drops_its_greetings),
		cmocka_unit_test(input_goes_masked_on_the_first_channel),
		cmocka_unit_test(only_a_whole_success_is_one),
		cmocka_unit_test(a_broken_protocol_is_an_error),
		cmocka_unit_test(an_upgrade_must_answer_the_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
