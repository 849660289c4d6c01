#include "gateway/router.h"
#include "gateway/url.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ID "0123456789abcdef0123456789abcdef01234567"

static void a_query_is_decoded(UNUSED void **state)
{
	static const char *const bad[] = { "a=%", "a=%4", "a=%zz", "a=%00", "%ff=1", "a=\xc3" };
	auto_json json_t *query = url_parse_query(span_from("a=1+2&&b&a=%C3%A9%2B&c=x=y"));
	auto_json json_t *expected = json_pack("{ss ss ss}", "a", "1 2,é+", "b", "", "c", "x=y");

	assert_true(json_equal(query, expected));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_null(url_parse_query(span_from(bad[i])));
}

static void any_text_survives_its_escapes(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 200; round++) {
		auto_buf struct buf text = { 0 }, query = { 0 };
		auto_json json_t *parsed = NULL;

		buf_printf(&query, "path=");
		for (int i = 0; i < round % 40; i++) {
			unsigned c = 1 + rand_r(&seed) % 127;

			buf_append_be(&text, 1, c);
			buf_printf(&query, i % 2 ? "%%%02x" : "%%%02X", c);
		}
		parsed = url_parse_query(buf_span(&query));
		assert_true(span_equal(span_from(json_text(parsed, "path")), buf_span(&text)));
	}
}

/* A host that passed for the console's would put that among the previews. */
static void every_host_under_the_domain_is_a_preview(UNUSED void **state)
{
	static const struct {
		const char *host;
		bool is_under;
		unsigned port;
	} cases[] = {
		{ "8080-" ID ".p.example", true, 8080 },
		{ "8080-" ID ".P.Example.", true, 8080 },
		{ "08080-" ID ".p.example", true, 0 },
		{ "65536-" ID ".p.example", true, 0 },
		{ "-" ID ".p.example", true, 0 },
		{ "80-" ID "0.p.example", true, 0 },
		{ "x.80-" ID ".p.example", true, 0 },
		{ "console.p.example", true, 0 },
		{ "p.example", false, 0 },
		{ "80-" ID "p.example", false, 0 },
		{ "80-" ID ".p.example.net", false, 0 },
		{ "", false, 0 },
	};
	char id[SANDBOX_ID_SIZE];
	unsigned port;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		bool is_under =
			router_read_host("p.example:8443", span_from(cases[i].host), id, &port);

		assert_int_equal(is_under, cases[i].is_under);
		if (is_under) {
			assert_int_equal(port, cases[i].port);
			assert_string_equal(id, port ? ID : "");
		}
		assert_false(router_read_host("", span_from(cases[i].host), id, &port));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_query_is_decoded),
		cmocka_unit_test(any_text_survives_its_escapes),
		cmocka_unit_test(every_host_under_the_domain_is_a_preview),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
