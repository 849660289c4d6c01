#include "test/unit/agent/splitter_oracle.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void any_cuts_give_the_same_frames(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 500; round++) {
		auto_buf struct buf stream = { 0 };

		for (int i = 0; i < 8; i++) {
			enum session_kind kind = rand_r(&seed) % 3;

			if (kind == SESSION_MESSAGE)
				session_append_message(&stream, "a", json_object());
			else
				session_append_data(&stream, kind,
						    SPAN("\0\1\2abcdef", rand_r(&seed) % 9));
		}
		assert_int_equal(check_splitting(buf_span(&stream), 1 + round % 40), 8);
	}
}

static void refuses_a_large_frame_before_gathering_it(UNUSED void **state)
{
	struct span chunk = SPAN("\0\x10\0\1{", 5);
	struct splitter splitter = { 0 };
	struct piece piece;

	assert_int_equal(splitter_peek(&splitter, &chunk, &piece, NULL), -EPROTO);
	splitter_done(&splitter);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_cuts_give_the_same_frames),
		cmocka_unit_test(refuses_a_large_frame_before_gathering_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
