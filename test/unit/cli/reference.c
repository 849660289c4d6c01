#include "cli/image/reference.h"

#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char *canonical(const char *text, char out[sizeof(struct reference)])
{
	struct reference parsed;

	if (reference_parse(text, &parsed, NULL) < 0)
		return NULL;
	text_print(out, sizeof(parsed), "%s/%s:%s", parsed.registry, parsed.repository, parsed.tag);
	return out;
}

static void names_are_completed_as_docker_does(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "box", "docker.io/library/box:latest" },
		{ "box.v2:5000", "docker.io/library/box.v2:5000" },
		{ "team/box:V_1.0", "docker.io/team/box:V_1.0" },
		{ "index.docker.io/box", "docker.io/library/box:latest" },
		{ "localhost/box", "localhost/box:latest" },
		{ "host:5000/a/b__c--d", "host:5000/a/b__c--d:latest" },
		{ "[::1]:5000/box:1", "[::1]:5000/box:1" },
	};
	char out[sizeof(struct reference)];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(canonical(cases[i][0], out), cases[i][1]);
}

static void nothing_can_change_the_meaning_of_a_url(UNUSED void **state)
{
	static const char *const cases[] = {
		"",
		"Box",
		"a.test/",
		"a.test/../b",
		"a.test/b:",
		"a.test/b:c/d",
		"a.test/b?c",
		"a.test/b:1\n",
		"user@a.test/b",
		"a.test#/b",
		"https://a.test/b",
		"a.test/b@sha256:00",
	};
	char out[sizeof(struct reference)];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_null(canonical(cases[i], out));
}

static void a_completed_name_stays_as_it_is(UNUSED void **state)
{
	char text[9] = "", once[sizeof(struct reference)], twice[sizeof(once)];
	unsigned seed = 1, valid = 0;

	for (int round = 0; round < 300; round++) {
		for (size_t i = 0; i + 1 < sizeof(text); i++)
			text[i] = "aab01./:-"[rand_r(&seed) % 9];
		if (!canonical(text, once))
			continue;
		assert_string_equal(canonical(once, twice), once);
		valid++;
	}
	assert_true(valid > 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_are_completed_as_docker_does),
		cmocka_unit_test(nothing_can_change_the_meaning_of_a_url),
		cmocka_unit_test(a_completed_name_stays_as_it_is),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
