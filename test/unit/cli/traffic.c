#include "cli/traffic.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static json_t *lookup(const char *time, const char *host)
{
	return json_pack("{ss ss ss ss}", "time", time, "kind", "dns", "verdict", "deny", "host",
			 host);
}

static void assert_rows(const json_t *records, bool folded, const char *expected)
{
	auto_json json_t *rows = traffic_rows(records, folded);
	auto_buf struct buf text = { 0 };
	const json_t *row;
	size_t i;

	json_array_foreach(rows, i, row)
		buf_printf(&text, "%s %lld %s;", json_text(row, "time") ?: "-",
			   json_int(row, "count"), json_text(row, "traffic"));
	buf_append(&text, SPAN("", 1));
	assert_string_equal(buf_span(&text).ptr, expected);
}

static void repeats_and_guesses_fold_and_hide_no_other_name(UNUSED void **state)
{
	auto_json json_t *records = json_pack(
		"[ooooo]", lookup("1", "a.test.svc.cluster.local"), lookup("2", "a.test"),
		lookup("3", "a.test.evil.test"), lookup("4", "a.test"), lookup("5", "db.local"));

	assert_rows(records, true, "3 1 a.test.evil.test;4 2 a.test;5 1 db.local;");
	assert_rows(records, false,
		    "1 1 a.test.svc.cluster.local;2 1 a.test;3 1 a.test.evil.test;4 1 a.test;5 1 "
		    "db.local;");
}

static void each_kind_of_record_is_described(UNUSED void **state)
{
	auto_json json_t *records = json_pack(
		"[{ss ss si ss ss} {ss si ss} {ss si} i]", "method", "GET", "host", "a.test",
		"port", 443, "path", "/x", "address", "203.0.113.1", "address", "203.0.113.2",
		"port", 53, "protocol", "udp", "kind", "dropped", "count", 7, 1);

	assert_rows(records, true,
		    "- 1 GET a.test:443/x;- 1 203.0.113.2:53/udp;- 1 7 records;- 1 ;");
}

static void a_follower_skips_only_what_it_has_had(UNUSED void **state)
{
	auto_json json_t *records =
		json_pack("[ooo]", lookup("1", "a"), lookup("1", "b"), lookup("2", "c"));

	assert_int_equal(traffic_skip(records, "1", 1), 1);
	assert_int_equal(traffic_skip(records, "1", 5), 2);
	assert_int_equal(traffic_skip(records, "0", 5), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(repeats_and_guesses_fold_and_hide_no_other_name),
		cmocka_unit_test(each_kind_of_record_is_described),
		cmocka_unit_test(a_follower_skips_only_what_it_has_had),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
