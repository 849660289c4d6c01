#include "cli/registry/challenge.h"

#include "lib/buf.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct challenge parse(const char *header)
{
	struct challenge best = { 0 };

	challenge_parse(span_from(header), &best);
	return best;
}

static void a_token_is_preferred_to_a_password(UNUSED void **state)
{
	struct challenge best = parse("Basic realm=\"a, Bearer b\", bearer scope=\"x:pull,push\","
				      "REALM = \"https://t/?a=b\",service=s, Negotiate");

	assert_int_equal(best.scheme, SCHEME_BEARER);
	assert_string_equal(best.realm, "https://t/?a=b");
	assert_string_equal(best.service, "s");
	assert_int_equal(parse("Negotiate, Basic").scheme, SCHEME_BASIC);
}

static void what_is_unusable_offers_nothing(UNUSED void **state)
{
	static const char *const cases[] = { "", "Bearer", "Bearer realm=\"cut",
					     "Bearer realm=\"a\nb\"", "Digest realm=a" };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(parse(cases[i]).scheme, SCHEME_NONE);
}

static void a_quoted_value_comes_back_whole_or_not_at_all(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 200; round++) {
		size_t len = rand_r(&seed) % 300;
		auto_buf struct buf header = { 0 };
		struct challenge best;
		char value[300] = "";

		buf_printf(&header, "Bearer realm=r,service=\"");
		for (size_t i = 0; i < len; i++) {
			value[i] = "a \"\\,="[rand_r(&seed) % 6];
			buf_printf(&header, "%s%c", strchr("\"\\", value[i]) ? "\\" : "", value[i]);
		}
		buf_printf(&header, "\"%c", '\0');
		best = parse((const char *)header.data);
		assert_string_equal(best.service, len < sizeof(best.service) ? value : "");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_token_is_preferred_to_a_password),
		cmocka_unit_test(what_is_unusable_offers_nothing),
		cmocka_unit_test(a_quoted_value_comes_back_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
