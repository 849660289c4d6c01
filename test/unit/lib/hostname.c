#include "lib/hostname.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void names_become_canonical(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "API.Example.Test.", "api.example.test" },
		{ "_http._tcp.example.test", "_http._tcp.example.test" },
		{ "1.2.3.4.example", "1.2.3.4.example" },
		{ "db", "db" },
	};
	char name[HOSTNAME_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(hostname_parse(span_from(cases[i][0]), name, NULL), 0);
		assert_string_equal(name, cases[i][1]);
	}
}

static void other_text_is_refused_with_the_cause(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "", "empty" },
		{ "a..b", "empty label" },
		{ "a.b..", "empty label" },
		{ "https://a.test", "no scheme" },
		{ "a.test:443", "no port" },
		{ "[::1]", "address" },
		{ "a@b.test", "only letters" },
		{ "a%2e.test", "only letters" },
		{ "b\xc3\xbc.test", "xn--" },
		{ "203.0.113.1", "cidrs" },
		{ "3405803777", "cidrs" },
		{ "0313.0.0X7101", "cidrs" },
		{ "*.com", "two or more" },
		{ "a*.b.test", "whole first label" },
		{ "*.*.b.test", "whole first label" },
	};
	char name[HOSTNAME_SIZE];
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(hostname_parse_pattern(span_from(cases[i][0]), name, &err),
				 -EINVAL);
		assert_non_null(strstr(err.message, cases[i][1]));
	}
	assert_int_equal(hostname_parse(SPAN("a\0.test", 7), name, NULL), -EINVAL);
	assert_int_equal(hostname_parse(span_from("*.a.test"), name, NULL), -EINVAL);
}

static void lengths_are_limited(UNUSED void **state)
{
	char text[254], name[HOSTNAME_SIZE];

	memset(text, 'a', sizeof(text));
	assert_int_equal(hostname_parse(SPAN(text, 63), name, NULL), 0);
	assert_int_equal(hostname_parse(SPAN(text, 64), name, NULL), -EINVAL);
	text[63] = text[127] = text[191] = '.';
	assert_int_equal(hostname_parse(SPAN(text, 253), name, NULL), 0);
	assert_int_equal(hostname_parse(SPAN(text, 254), name, NULL), -EINVAL);
	text[0] = '*';
	text[1] = '.';
	assert_int_equal(hostname_parse_pattern(SPAN(text, 253), name, NULL), 0);
	assert_int_equal(hostname_parse_pattern(SPAN(text, 254), name, NULL), -EINVAL);
}

static void a_wildcard_covers_only_subdomains(UNUSED void **state)
{
	assert_true(hostname_covers("*.example.test", "a.example.test"));
	assert_true(hostname_covers("*.example.test", "a.b.example.test"));
	assert_true(hostname_covers("*.example.test", "*.example.test"));
	assert_true(hostname_covers("*.example.test", "*.b.example.test"));
	assert_false(hostname_covers("*.example.test", "example.test"));
	assert_false(hostname_covers("*.example.test", "badexample.test"));
	assert_false(hostname_covers("*.example.test", "a.example.test.evil.test"));
	assert_false(hostname_covers("*.b.example.test", "*.example.test"));
	assert_false(hostname_covers("a.example.test", "*.example.test"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_become_canonical),
		cmocka_unit_test(other_text_is_refused_with_the_cause),
		cmocka_unit_test(lengths_are_limited),
		cmocka_unit_test(a_wildcard_covers_only_subdomains),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
