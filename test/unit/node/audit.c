#include "test/unit/node/rig.h"

#include "node/audit.h"

static int up(UNUSED void **state)
{
	must(pipe2(rig_audit, O_NONBLOCK));
	must(fcntl(rig_audit[1], F_SETFL, 0));
	return audit_start(rig_audit[1], &rig_error);
}

static int down(UNUSED void **state)
{
	audit_stop();
	close(rig_audit[0]);
	close(rig_audit[1]);
	loop_settle();
	return 0;
}

static json_t *record_of(size_t len)
{
	auto_free char *text = calloc(1, len + 1);

	return json_pack("{ss}", "text", (char *)memset(text, '\n', len));
}

static void a_stalled_reader_costs_records_and_they_are_counted(UNUSED void **state)
{
	auto_json json_t *record = record_of(500);
	json_int_t kept = 0, dropped = 0;

	for (int i = 0; i < 6000; i++)
		audit_write(NULL, record);
	rig_run(5);
	for (int tries = 0; kept + dropped < 6000 && tries < 1000; tries++) {
		auto_json json_t *records = rig_records();
		json_t *line;
		size_t i;

		json_array_foreach(records, i, line) {
			kept += json_equal(json_at(line, "text"), json_at(record, "text"));
			dropped += json_int(line, "count");
		}
	}
	assert_int_equal(kept + dropped, 6000);
	assert_in_range(kept, 3000, AUDIT_MAX_BACKLOG / 1000);
}

static void what_is_no_record_is_counted(UNUSED void **state)
{
	auto_json json_t *huge = record_of(AUDIT_MAX_LINE), *records = NULL;

	audit_write(NULL, huge);
	audit_write(NULL, json_true());
	records = rig_records();
	assert_int_equal(json_array_size(records), 1);
	assert_string_equal(json_text(json_array_get(records, 0), "kind"), "dropped");
	assert_int_equal(json_int(json_array_get(records, 0), "count"), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_stalled_reader_costs_records_and_they_are_counted,
						up, down),
		cmocka_unit_test_setup_teardown(what_is_no_record_is_counted, up, down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
