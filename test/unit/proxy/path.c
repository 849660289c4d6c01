#include "proxy/path.h"

#include "lib/scope.h"
#include "test/unit/proxy/testing.h"

static void globs_match_by_segment(UNUSED void **state)
{
	static const struct {
		const char *glob, *path;
		bool as_data, as_separator;
	} cases[] = {
		{ "/v1/foo", "/v1/foobar", false, false },
		{ "/v1/foo", "/v1/foo/", false, false },
		{ "/v1/foo", "/v1/%66oo", true, true },
		{ "/v1/**", "/v1", true, true },
		{ "/v1/**", "/v1/a/b/", true, true },
		{ "/v1/**", "/v10", false, false },
		{ "/v1/**", "/v1%2Fa", false, true },
		{ "/v1/*", "/v1/a/b", false, false },
		{ "/v1/*", "/v1/a%2fb", true, false },
		{ "/**/a/b", "/a/a/a/b", true, true },
		{ "/*.t*z", "/a.b.tar.gz", true, true },
		{ "/*.json", "/admin;.json", false, false },
		{ "/*", "/a;b", true, true },
		{ "/a;*", "/a;b", true, true },
		{ "/%2A", "/a", false, false },
		{ "/", "/", true, true },
		{ "/", "/a", false, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct span path = span_from(cases[i].path);

		if (path_matches(cases[i].glob, path, PATH_SLASH_IS_DATA) != cases[i].as_data ||
		    path_matches(cases[i].glob, path, PATH_SLASH_SEPARATES) !=
			    cases[i].as_separator)
			fail_msg("%s against %s", cases[i].path, cases[i].glob);
	}
}

static void ambiguous_paths_are_found(UNUSED void **state)
{
	static const char *const bad[] = { "/a/../b", "/a/.",  "/%2e%2E/", "/..;x/", "/;/",
					   "/a//b",   "/a\\b", "/a%5cb",   "/a%00",  "/a%2f..%2fb",
					   "/%252e",  "/%2",   "*" };
	static const char *const good[] = { "/", "/a/", "/@a%2fb", "/...", "/.a", "/a;b", "/5%25" };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_non_null(path_ambiguity(span_from(bad[i])));
	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_null(path_ambiguity(span_from(good[i])));
}

static void parameters_are_found_by_decoded_name(UNUSED void **state)
{
	static const char *const names[] = { "api-key", NULL };

	assert_true(query_has_parameter(span_from("?a=b&API%5Fkey=c"), names));
	assert_false(query_has_parameter(span_from("?a=api_key&api_keys"), names));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(globs_match_by_segment),
		cmocka_unit_test(ambiguous_paths_are_found),
		cmocka_unit_test(parameters_are_found_by_decoded_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
