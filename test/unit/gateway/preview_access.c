#include "gateway/preview/access.h"
#include "gateway/preview/seats.h"
#include "lib/names.h"
#include "lib/public_ports.h"
#include "test/unit/gateway/preview_testing.h"

static json_t *annotated(const char *key, const char *value)
{
	return json_pack("{s:{s:{s:s}}}", "metadata", "annotations", key, value);
}

static void only_listed_ports_are_public(UNUSED void **state)
{
	auto_json json_t *sandbox = annotated(ANNOTATION_PUBLIC_PORTS, "80, 3000 ,*,1-9,65616,,x7");
	auto_json json_t *more = public_ports_with(sandbox, 9, true);
	auto_json json_t *same = public_ports_with(sandbox, 3000, true);
	auto_json json_t *fewer = public_ports_with(sandbox, 80, false);
	auto_json json_t *none = public_ports_with(NULL, 80, false);

	for (unsigned port = 0; port <= UINT16_MAX; port++)
		assert_int_equal(public_ports_have(sandbox, port), port == 80 || port == 3000);
	assert_false(public_ports_have(NULL, 80));
	assert_string_equal(json_string_value(more), "80,3000,9");
	assert_string_equal(json_string_value(same), "80,3000");
	assert_string_equal(json_string_value(fewer), "3000");
	assert_true(json_is_null(none));
}

static void a_link_holds_until_it_expires_or_is_revoked(UNUSED void **state)
{
	static const struct {
		const char *revoked;
		int64_t now_ms;
		int result;
	} cases[] = {
		{ "1970-01-01T00:00:00.999Z", 1999, 0 },
		{ "1970-01-01T00:00:00.999Z", 2000, -EKEYREJECTED },
		{ "1970-01-01T00:00:01Z", 1500, -EKEYREJECTED },
		{ "yesterday", 1500, -EKEYREJECTED },
		{ "", 1500, -EKEYREJECTED },
	};
	const struct preview_link link = { .issued_ms = 1000, .expires_ms = 2000 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *sandbox = annotated(ANNOTATION_LINKS_REVOKED, cases[i].revoked);

		assert_int_equal(access_check_link(&link, sandbox, cases[i].now_ms, NULL),
				 cases[i].result);
	}
	assert_int_equal(access_check_link(&link, NULL, 1500, NULL), -ENOENT);
}

static void other_origins_are_foreign(UNUSED void **state)
{
	static const char *const foreign[] = {
		"Sec-Fetch-Site: same-site\r\n",  "Sec-Fetch-Site: cross-site\r\n",
		"Sec-Fetch-Site: \r\n",		  "Origin: https://q.test\r\n",
		"Origin: https://p.test:444\r\n", "Origin: https://p.test.q.test\r\n",
		"Origin: http://p.test\r\n",	  "Origin: null\r\n",
	};
	/* The last is a form's own post under Referrer-Policy: no-referrer. */
	static const char *const own[] = { "", "Sec-Fetch-Site: none\r\n",
					   "Origin: https://p.test\r\n",
					   "Origin: null\r\nSec-Fetch-Site: same-origin\r\n" };

	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
		assert_true(access_is_foreign(get("/", foreign[i])));
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		assert_false(access_is_foreign(get("/", own[i])));
}

static void only_a_worker_at_the_root_is_refused(UNUSED void **state)
{
	static const char worker[] = "Service-Worker: script\r\n";

	assert_true(access_is_root_worker(get("/", worker)));
	assert_true(access_is_root_worker(get("/sw.js?a=/b/", worker)));
	assert_false(access_is_root_worker(get("/static/sw.js", worker)));
	assert_false(access_is_root_worker(get("/sw.js", "")));
}

static size_t take_all(struct seat *seats, const char *namespace, const char *id, bool anonymous)
{
	size_t n = 0;

	while (seat_take(&seats[n], namespace, id, anonymous, 800, NULL) == 0)
		n++;
	return n;
}

static void seats_are_bounded_at_each_level(UNUSED void **state)
{
	static const struct {
		const char *namespace, *id;
		bool anonymous;
		size_t seats;
	} turns[] = {
		{ "a", "1", true, SEATS_FOR_ANONYMOUS },
		{ "a", "1", false, SEATS_FOR_INVITED },
		{ "a", "2", true, 100 - SEATS_FOR_ANONYMOUS },
		{ "b", "3", true, SEATS_FOR_ANONYMOUS },
		{ "c", "4", true, 100 - SEATS_FOR_ANONYMOUS },
		{ "d", "5", true, 0 },
		{ "d", "5", false, SEATS_FOR_INVITED },
	};
	static struct seat seats[800];

	/* The second time shows that all were given back. */
	for (int round = 0; round < 2; round++) {
		size_t n = 0;

		for (size_t i = 0; i < ARRAY_SIZE(turns); n += turns[i++].seats)
			assert_int_equal(take_all(seats + n, turns[i].namespace, turns[i].id,
						  turns[i].anonymous),
					 turns[i].seats);
		while (n > 0)
			seat_leave(&seats[--n]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_listed_ports_are_public),
		cmocka_unit_test(a_link_holds_until_it_expires_or_is_revoked),
		cmocka_unit_test(other_origins_are_foreign),
		cmocka_unit_test(only_a_worker_at_the_root_is_refused),
		cmocka_unit_test(seats_are_bounded_at_each_level),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
