#include "lib/percent.h"

#include "lib/scope.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void an_escape_is_one_byte(UNUSED void **state)
{
	struct span in = span_from("a%2f%FF%00+\xe9");
	static const int wanted[] = { 'a', '/', 0xff, 0, '+', 0xe9, -ENODATA };

	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
		assert_int_equal(percent_take(&in), wanted[i]);
}

static void only_a_bare_plus_is_a_space(UNUSED void **state)
{
	struct span in = span_from("+%2B");

	assert_int_equal(percent_take_in_query(&in), ' ');
	assert_int_equal(percent_take_in_query(&in), '+');
}

static void a_broken_escape_is_left(UNUSED void **state)
{
	/* The first is cut short of a digit that would mend it. */
	const struct span cases[] = { SPAN("%41", 2), span_from("%"), span_from("%4g"),
				      span_from("%-1"), span_from("% 1") };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct span in = cases[i];

		assert_int_equal(percent_take(&in), -EINVAL);
		assert_int_equal(in.len, cases[i].len);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_escape_is_one_byte),
		cmocka_unit_test(only_a_bare_plus_is_a_space),
		cmocka_unit_test(a_broken_escape_is_left),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
