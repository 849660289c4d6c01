#include "lib/websocket_key.h"
#include "test/unit/lib/base64_oracle.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void any_bytes_come_back(UNUSED void **state)
{
	unsigned seed = 1;
	uint8_t bytes[200];

	for (size_t len = 0; len < sizeof(bytes); len++) {
		check_base64(SPAN(bytes, len));
		bytes[len] = rand_r(&seed);
	}
}

static void each_decoder_takes_only_its_form(UNUSED void **state)
{
	static const struct {
		const char *text;
		bool usual, url, loose;
	} cases[] = {
		{ "YQ==", true, false, true },	     { "YQ", false, true, true },
		{ "YR==", true, false, true },	     { "YR", false, false, true },
		{ "+/8A", true, false, true },	     { "-_8A", false, true, true },
		{ "Y Q=\n=\n", false, false, true }, { "Y===", false, false, false },
		{ "YQ=a", false, false, false },     { "YWJjY", false, false, false },
		{ "YW*j", false, false, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct span text = span_from(cases[i].text);
		auto_buf struct buf out = { 0 };

		assert_int_equal(base64_decode(text, &out) == 0, cases[i].usual);
		assert_int_equal(base64_decode_url(text, &out) == 0, cases[i].url);
		assert_int_equal(base64_decode_loosely(text, &out) == 0, cases[i].loose);
		assert_int_equal(out.len > 0, cases[i].loose);
	}
}

static void a_websocket_key_is_answered_as_in_rfc_6455(UNUSED void **state)
{
	char answer[WEBSOCKET_ACCEPT_LEN + 1];

	assert_int_equal(websocket_key_answer(span_from("dGhlIHNhbXBsZSBub25jZQ=="), answer), 0);
	assert_string_equal(answer, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_bytes_come_back),
		cmocka_unit_test(each_decoder_takes_only_its_form),
		cmocka_unit_test(a_websocket_key_is_answered_as_in_rfc_6455),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
