#include "test/unit/node/snapshot_rig.h"

#define was_saved(shim) json_flag((shim)->verdict, "saved")

static void assert_failed(const char *id, const char *cause)
{
	await(state_is(id, "Failed"));
	assert_contains(json_text(report(id), "message"), cause);
	assert_false(was_ever("Stored"));
	assert_true(exists(at("snapshots/%s.failed", id)));
	assert_int_equal(count_files(at("snapshots")), 1);
}

/* Runs first, since the daemon never again has no orders. */
static void a_verdict_waits_for_the_orders(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", "01");

	linger();
	assert_null(shim->verdict);
	order("01", "{'action':'keep','final':true,'durable':true}");
	await(shim->verdict);
	assert_true(was_saved(shim));
	await(jobs_run("describe"));
	linger();
}

static void a_capture_is_sealed_reported_and_deleted(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];

	order("02", "{'action':'capture','pod':'a1','maxBytes':100000,'about':{'k':'v'}}");
	await(shim->capture);
	assert_true(state_is("02", "Capturing"));
	assert_int_equal(json_int(shim->capture, "maxBytes"), 100000);
	fill(shim);
	await(state_is("02", "Stored"));
	assert_int_equal(manifest_load(at("snapshots/02"), &manifest, digest, NULL), 0);
	assert_string_equal(json_text(report("02"), "digest"), digest);
	assert_string_equal(json_text(report("02"), "about", "k"), "v");
	assert_string_equal(json_text(report("02"), "cpu"), "cpu-a");
	assert_int_equal(json_int(report("02"), "pauseMs"), 7);
	assert_true(json_flag(report("02"), "local") && !json_flag(report("02"), "durable"));
	assert_null(shim->verdict);

	json_array_clear(sent);
	snapshots_linked();
	order("02", "{'action':'keep'}");
	await(state_is("02", "Stored"));
	order("02", DELETE);
	await(state_is("02", "Deleted"));
	assert_int_equal(count_files(at("snapshots")), 0);
}

static void a_malformed_id_touches_no_path(UNUSED void **state)
{
	order("../runtimes", DELETE);
	order("03", "{'action':'delete','namespace':'../x'}");
	linger();
	assert_int_equal(json_array_size(sent) + jobs_run("discard"), 0);
}

static void a_pod_of_another_namespace_is_not_captured(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	set_plan(shim, "other", NULL);
	order("04", CAPTURE);
	assert_failed("04", "another namespace");
	assert_null(shim->capture);
}

static void a_pod_that_is_not_here_fails_and_a_restart_does_not_try_again(UNUSED void **state)
{
	snapshot_settings.patience_ms = 1;
	order("05", CAPTURE);
	assert_failed("05", "not running");
	forget("05");
	attach(0, "a1", NULL);
	order("05", CAPTURE);
	assert_failed("05", "not running");
	assert_null(shims[0].capture);
	order("05", DELETE);
	await(state_is("05", "Deleted"));
	assert_int_equal(count_files(at("snapshots")), 0);
}

static void a_shim_that_writes_too_much_is_caught(UNUSED void **state)
{
	order("06", "{'action':'capture','pod':'a1','maxBytes':4096}");
	fill(attach(0, "a1", NULL));
	assert_failed("06", "at most 4096");
}

static void the_reserve_is_kept_before_a_capture(UNUSED void **state)
{
	snapshot_settings.reserve_percent = 100;
	attach(0, "a1", NULL);
	order("07", CAPTURE);
	assert_failed("07", "too full");
	assert_null(shims[0].capture);
}

static void the_reserve_is_kept_when_the_disk_fills_meanwhile(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	order("08", FINAL);
	await(shim->capture);
	snapshot_settings.reserve_mib = UINT_MAX;
	fill(shim);
	assert_failed("08", "too full");
	await(shim->verdict);
	assert_false(was_saved(shim));
}

static void a_pod_has_one_capture_at_a_time(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	order("09", CAPTURE);
	order("0a", CAPTURE);
	await(shim->capture && state_is("09", "Capturing") && state_is("0a", "Capturing"));
	linger();
	assert_int_equal(count_files(at("snapshots")), 1);
	fill(shim);
	fill(shim);
	await(state_is("09", "Stored") && state_is("0a", "Stored"));
}

static void a_shim_that_goes_away_leaves_nothing(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	order("0b", FINAL);
	await(shim->capture);
	attach(0, "a1", "0b");
	assert_failed("0b", "went away");
	await(shim->verdict);
	assert_false(was_saved(shim));
}

static void a_seal_that_dies_after_its_rename_is_undone_before_the_vm_runs(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	put(at("kill-after-seal"), "");
	put(at("stall-discard"), "");
	put(at("kill-before-discard"), "");
	order("0c", FINAL);
	fill(shim);
	await(jobs_run("discard"));
	linger();
	assert_true(exists(at("snapshots/0c")) && !shim->verdict && state_is("0c", "Capturing"));
	unlink(at("stall-discard"));
	assert_failed("0c", "cut short");
	await(shim->verdict);
	assert_false(was_saved(shim));
}

static void a_final_capture_is_stored_only_once_it_is_durable(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	add_bucket();
	put(at("stall-upload"), "");
	put(at("kill-after-upload"), "");
	order("0d", FINAL);
	fill(shim);
	await(jobs_run("upload"));
	assert_false(was_ever("Stored") || shim->verdict || exists(at("snapshots/0d")));
	unlink(at("stall-upload"));
	await(shim->verdict);
	assert_true(was_saved(shim) && json_flag(report("0d"), "durable"));

	/* A restart while the bucket is dead must not take that back. */
	forget("0d");
	put(at("dead"), "");
	order("0d", FINAL);
	attach(0, "a1", "0d");
	await(shim->verdict);
	assert_true(was_saved(shim) && json_flag(report("0d"), "durable"));
}

static void a_dead_bucket_fails_a_final_capture_and_the_vm_runs_on(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	add_bucket();
	put(at("dead"), "");
	snapshot_settings.patience_ms = 200;
	order("0e", FINAL);
	fill(shim);
	assert_failed("0e", "the server is dead");
	await(shim->verdict);
	assert_false(was_saved(shim));
}

static void a_long_final_upload_survives_a_late_failure(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	add_bucket();
	put(at("stall-upload"), "");
	put(at("kill-before-upload"), "");
	order("19", FINAL);
	fill(shim);
	await(jobs_run("upload"));
	snapshot_settings.patience_ms = 50;
	linger();
	unlink(at("stall-upload"));
	await(shim->verdict);
	assert_true(was_saved(shim));
}

static void any_other_capture_outlasts_a_dead_bucket(UNUSED void **state)
{
	add_bucket();
	put(at("dead"), "");
	snapshot_settings.patience_ms = 0;
	attach(0, "a1", NULL);
	order("0f", CAPTURE);
	fill(&shims[0]);
	await(json_text(report("0f"), "uploadError"));
	assert_true(state_is("0f", "Stored") && !json_flag(report("0f"), "durable"));
	unlink(at("dead"));
	await(json_flag(report("0f"), "durable"));
	assert_true(json_int(report("0f"), "uploadMs") && !json_at(report("0f"), "uploadError"));
}

static void a_restart_goes_on_with_a_final_upload(UNUSED void **state)
{
	take("10");
	forget("10");
	assert_int_equal(rename(at("snapshots/10"), at("snapshots/10.unsent")), 0);
	add_bucket();
	order("10", FINAL);
	attach(0, "a1", "10");
	await(shims[0].verdict);
	assert_true(was_saved(&shims[0]) && exists(at("bucket/team.10")) && !shims[0].capture);
}

static void a_restart_before_the_seal_lets_the_vm_go_and_begins_again(UNUSED void **state)
{
	struct shim *shim;

	order("11", FINAL);
	await(state_is("11", "Capturing"));
	shim = attach(0, "a1", "11");
	await(shim->capture);
	assert_true(shim->verdict && !was_saved(shim));
	fill(shim);
	await(was_saved(shim));
}

static void a_vm_runs_on_without_an_order_only_once_its_snapshot_is_gone(UNUSED void **state)
{
	take("12");
	forget("12");
	attach(0, "a1", "12");
	await(shims[0].verdict);
	assert_false(was_saved(&shims[0]) || exists(at("snapshots/12")));
	order("12", FINAL);
	assert_failed("12", "withdrawn");
}

static void a_delete_waits_for_the_shim_that_is_writing(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	order("13", FINAL);
	await(shim->capture);
	order("13", DELETE);
	linger();
	assert_true(state_is("13", "Deleting") && !shim->verdict);
	fill(shim);
	await(state_is("13", "Deleted") && shim->verdict);
	assert_false(was_saved(shim) || was_ever("Stored") || count_files(at("snapshots")));
}

static void a_delete_ends_an_upload_and_outlasts_a_dead_bucket(UNUSED void **state)
{
	struct shim *shim = attach(0, "a1", NULL);

	add_bucket();
	put(at("stall-upload"), "");
	put(at("dead"), "");
	order("14", FINAL);
	fill(shim);
	await(jobs_run("upload"));
	order("14", DELETE);
	await(shim->verdict && json_text(report("14"), "message"));
	assert_true(state_is("14", "Deleting") && !was_saved(shim));
	assert_int_equal(count_files(at("snapshots")), 0);
	unlink(at("dead"));
	await(state_is("14", "Deleted"));
}

static void a_delete_waits_for_a_pod_that_is_starting(UNUSED void **state)
{
	int hold = -1;

	take("15");
	assert_int_equal(hold_directory(at("snapshots/15"), &hold, NULL), 0);
	order("15", DELETE);
	await(json_text(report("15"), "message"));
	assert_true(exists(at("snapshots/15/" SNAPSHOT_MANIFEST)));
	close(hold);
	await(state_is("15", "Deleted"));
}

static void another_tenant_can_neither_import_nor_delete_it(UNUSED void **state)
{
	add_bucket();
	take("16");
	order("16", "{'action':'import','namespace':'other'}");
	await(state_is("16", "Failed"));
	order("16", "{'action':'delete','namespace':'other'}");
	await(state_is("16", "Deleted"));
	assert_true(exists(at("snapshots/16/" SNAPSHOT_MANIFEST)) && exists(at("bucket/team.16")));
}

static void what_is_only_in_the_bucket_is_imported_and_kept(UNUSED void **state)
{
	static const char *const ways[] = { "{'action':'import'}",
					    "{'action':'keep','durable':true}" };

	add_bucket();
	take("17");
	fs_remove_tree(AT_FDCWD, at("snapshots/17"), NULL);
	snapshots_swept();
	await(!json_flag(report("17"), "local"));
	assert_true(state_is("17", "Stored"));
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		forget("17");
		order("17", ways[i]);
		await(state_is("17", "Stored"));
		assert_true(json_flag(report("17"), "durable") &&
			    !json_flag(report("17"), "local"));
	}
}

static void a_kept_snapshot_that_is_gone_is_not_taken_again(UNUSED void **state)
{
	take("18");
	fs_remove_tree(AT_FDCWD, at("snapshots/18"), NULL);
	snapshots_swept();
	await(state_is("18", "Failed"));
	forget("18");
	order("18", "{'action':'keep','pod':'a1'}");
	await(state_is("18", "Failed"));
	assert_contains(json_text(report("18"), "message"), "missing");
	assert_null(shims[0].capture);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_verdict_waits_for_the_orders),
		rig_test(a_capture_is_sealed_reported_and_deleted),
		rig_test(a_malformed_id_touches_no_path),
		rig_test(a_pod_of_another_namespace_is_not_captured),
		rig_test(a_pod_that_is_not_here_fails_and_a_restart_does_not_try_again),
		rig_test(a_shim_that_writes_too_much_is_caught),
		rig_test(the_reserve_is_kept_before_a_capture),
		rig_test(the_reserve_is_kept_when_the_disk_fills_meanwhile),
		rig_test(a_pod_has_one_capture_at_a_time),
		rig_test(a_shim_that_goes_away_leaves_nothing),
		rig_test(a_seal_that_dies_after_its_rename_is_undone_before_the_vm_runs),
		rig_test(a_final_capture_is_stored_only_once_it_is_durable),
		rig_test(a_dead_bucket_fails_a_final_capture_and_the_vm_runs_on),
		rig_test(a_long_final_upload_survives_a_late_failure),
		rig_test(any_other_capture_outlasts_a_dead_bucket),
		rig_test(a_restart_goes_on_with_a_final_upload),
		rig_test(a_restart_before_the_seal_lets_the_vm_go_and_begins_again),
		rig_test(a_vm_runs_on_without_an_order_only_once_its_snapshot_is_gone),
		rig_test(a_delete_waits_for_the_shim_that_is_writing),
		rig_test(a_delete_ends_an_upload_and_outlasts_a_dead_bucket),
		rig_test(a_delete_waits_for_a_pod_that_is_starting),
		rig_test(another_tenant_can_neither_import_nor_delete_it),
		rig_test(what_is_only_in_the_bucket_is_imported_and_kept),
		rig_test(a_kept_snapshot_that_is_gone_is_not_taken_again),
	};

	return rig_main(tests);
}
