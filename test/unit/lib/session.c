#include "test/unit/lib/session_oracle.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(text) SPAN(text, sizeof(text) - 1)

static void refuses_a_bad_frame_by_its_header(UNUSED void **state)
{
	assert_int_equal(check_frame(BYTES("\3\0\0\0")), -EPROTO);
	assert_int_equal(check_frame(BYTES("\1\1\0\1")), -EPROTO);
	assert_int_equal(check_frame(BYTES("\1\1\0\0")), 0);
	assert_int_equal(check_frame(BYTES("\0\x10\0\1")), -EPROTO);
	assert_int_equal(check_frame(BYTES("\0\x10\0\0")), 0);
	assert_int_equal(check_frame(BYTES("\0\0\0\2{}")), -EPROTO);
	assert_int_equal(check_frame(BYTES("\0\0\0\x17{\"type\":\"a\",\"type\":\"b\"}")), -EPROTO);
}

static void long_data_takes_several_frames(UNUSED void **state)
{
	static const uint8_t data[SESSION_MAX_DATA + 1];
	auto_buf struct buf out = { 0 };

	assert_int_equal(session_append_data(&out, SESSION_ERRORS, SPAN(data, sizeof(data))), 0);
	assert_int_equal(check_frame(buf_span(&out)), SESSION_HEADER + SESSION_MAX_DATA);
	assert_int_equal(out.len, 2 * SESSION_HEADER + sizeof(data));
}

static void a_failure_keeps_its_code_and_words(UNUSED void **state)
{
	struct error sent = { EUSERS, "no \xff" }, received;
	auto_frame struct session_frame frame = { 0 };
	auto_buf struct buf out = { 0 };

	assert_int_equal(session_append_message(&out, "failed", session_failure_fields(&sent)), 0);
	assert_int_equal(session_decode(buf_span(&out), &frame, NULL), out.len);
	assert_int_equal(session_failure(frame.message, &received), -EUSERS);
	assert_string_equal(received.message, "no \xef\xbf\xbd");
}

static void any_bytes_are_decoded_soundly(UNUSED void **state)
{
	static const char alphabet[] =
		"\0\0\0\1\2a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5";
	unsigned seed = 1, frames = 0;

	for (int round = 0; round < 30000; round++) {
		size_t len = 1 + rand_r(&seed) % 6;
		auto_free uint8_t *bytes = malloc(len);

		for (size_t i = 0; i < len; i++)
			bytes[i] = alphabet[rand_r(&seed) % sizeof(alphabet)];
		check_text(SPAN(bytes, len));
		frames += check_frame(SPAN(bytes, len)) > 0;
	}
	assert_true(frames > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refuses_a_bad_frame_by_its_header),
		cmocka_unit_test(long_data_takes_several_frames),
		cmocka_unit_test(a_failure_keeps_its_code_and_words),
		cmocka_unit_test(any_bytes_are_decoded_soundly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
