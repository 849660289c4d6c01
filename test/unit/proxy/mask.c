#include "proxy/mask.h"

#include "test/unit/proxy/testing.h"

static void any_split_masks_the_same(UNUSED void **state)
{
	for (int round = 0; round < 2000; round++) {
		struct span text = span_from("ssecret secre-t a-secret-b secret s p.");
		auto_buf struct buf out = { 0 };
		struct mask mask = { 0 };

		assert_int_equal(mask_add(&mask, span_from("secret")), 0);
		assert_int_equal(mask_add(&mask, span_from("a-secret-b")), 0);
		if (round % 2)
			assert_int_equal(mask_add(&mask, span_from("s p")), 0);
		while (text.len) {
			struct span piece;

			if (span_take(&text, random_below(12), &piece))
				assert_int_equal(mask_stream(&mask, piece, !text.len, &out), 0);
		}
		assert_text(buf_span(&out), round % 2 ? "s****** secre-t ********** ****** ***."
						      : "s****** secre-t ********** ****** s p.");
		mask_done(&mask);
	}
}

static size_t released(const char *text)
{
	auto_buf struct buf out = { 0 };
	struct mask mask = { 0 };

	assert_int_equal(mask_add(&mask, span_from("secret")), 0);
	assert_int_equal(mask_stream(&mask, span_from(text), false, &out), 0);
	mask_done(&mask);
	return out.len;
}

static void what_is_held_does_not_reveal_a_right_guess(UNUSED void **state)
{
	assert_int_equal(released("guess sec"), 6);
	assert_int_equal(released("guess xyz"), 6);
	assert_int_equal(released("data: sec\n"), 10);
	assert_int_equal(released("0123456789"), 5);
}

static void a_secret_is_kept_once(UNUSED void **state)
{
	struct mask mask = { 0 };
	const struct needle *first;

	assert_int_equal(mask_add(&mask, span_from("a-long-secret")), 0);
	first = mask.needles;
	assert_int_equal(mask_add(&mask, span_from("a-long-secret")), 0);
	assert_ptr_equal(mask.needles, first);
	mask_done(&mask);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_split_masks_the_same),
		cmocka_unit_test(what_is_held_does_not_reveal_a_right_guess),
		cmocka_unit_test(a_secret_is_kept_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
