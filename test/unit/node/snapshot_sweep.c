#include "test/unit/node/snapshot_rig.h"

#include "node/snapshot/cpu.h"
#include "node/snapshot/fit.h"
#include "node/snapshot/lane.h"
#include "node/snapshot/orders.h"
#include "node/snapshot/sweep.h"

#include <time.h>

#define HOUR 3600

static void age(const char *path, time_t seconds)
{
	struct timespec then = { .tv_sec = time(NULL) - seconds };

	assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){ then, then }, 0), 0);
}

static void shelve(const char *name, time_t seconds)
{
	assert_int_equal(mkdir(at("snapshots/%s", name), 0700), 0);
	put(at("snapshots/%s/" SNAPSHOT_MANIFEST, name),
	    "{\"version\":1,\"sizeBytes\":0,\"files\":{},\"runtime\":\"" RUNTIME "\"}");
	age(at("snapshots/%s", name), seconds);
}

static void sweep_with(const char *text)
{
	auto_json json_t *input = parse(text);
	struct error err;

	assert_int_equal(sweep(input, &err), 0);
}

static void until_the_orders_come_only_drafts_go(UNUSED void **state)
{
	shelve("01", HOUR);
	shelve("02.unsent", HOUR);
	shelve("03.1.draft", HOUR);
	sweep_with("{}");
	assert_false(exists(at("snapshots/03.1.draft")));
	/* The wait begins only once they are known to have no order. */
	sweep_with("{'orders':{}}");
	assert_int_equal(count_files(at("snapshots")), 2);
}

static void a_copy_with_no_order_goes_soon_after_its_last_use(UNUSED void **state)
{
	auto_close int hold = -1;

	shelve("01", HOUR);
	shelve("02", HOUR);
	shelve("03", 100);
	shelve("04", 0);
	assert_int_equal(hold_directory(at("snapshots/04"), &hold, NULL), 0);
	age(at("snapshots/04"), HOUR);
	shelve("01.team.partial", HOUR);
	put(at("snapshots/05.failed"), "");
	age(at("snapshots/05.failed"), HOUR);
	sweep_with("{'orders':{'01':false}}");
	assert_true(exists(at("snapshots/01")) && exists(at("snapshots/03")) &&
		    exists(at("snapshots/04/" SNAPSHOT_MANIFEST)));
	assert_int_equal(count_files(at("snapshots")), 3);
}

static void pressure_takes_only_what_the_bucket_has(UNUSED void **state)
{
	auto_json json_t *input = NULL;

	take("01");
	add_bucket();
	put(at("stall-upload"), "");
	order("02", "{'action':'keep','durable':true}");
	assert_int_equal(copy_files(at("snapshots/01"), at("snapshots/02"), NULL), 0);
	await(state_is("02", "Stored"));
	age(at("snapshots/01"), HOUR);
	age(at("snapshots/02"), HOUR);
	snapshot_settings.reserve_mib = UINT_MAX;
	input = json_pack("{so}", "orders", orders_for_collector());
	assert_int_equal(sweep(input, NULL), 0);
	assert_true(exists(at("snapshots/01")) && !exists(at("snapshots/02")));
}

static void a_snapshot_keeps_its_runtime_unless_that_is_retired(UNUSED void **state)
{
	struct error err;
	int fd = -1;

	shelve("01", 0);
	snapshot_settings.retired = "01234567";
	assert_int_equal(sweep_hold_runtimes(&err), 0);
	assert_int_equal(hold_exclusively(AT_FDCWD, at("runtimes/" RUNTIME), &fd), 0);
	close(fd);
	snapshot_settings.retired = "12345678";
	assert_int_equal(sweep_hold_runtimes(&err), 0);
	assert_int_equal(hold_exclusively(AT_FDCWD, at("runtimes/" RUNTIME), &fd), -EBUSY);
}

static void a_mark_goes_a_day_after_its_pod(UNUSED void **state)
{
	put(at("restores/f1"), "");
	put(at("restores/f2"), "");
	age(at("restores/f1"), 48 * HOUR);
	sweep_with("{}");
	sweep_with("{'pods':{}}");
	assert_int_equal(count_files(at("restores")), 2);
	age(at("restores/f1"), 48 * HOUR);
	age(at("restores/f2"), 48 * HOUR);
	sweep_with("{'pods':{'f1':true}}");
	assert_true(exists(at("restores/f1")) && !exists(at("restores/f2")));
}

static void a_list_of_retired_runtimes_is_checked(UNUSED void **state)
{
	static const char *const bad[] = { "0123", "01234567,xyz", "0123456A", RUNTIME "0" };

	assert_int_equal(fit_check_retired_list("", NULL), 0);
	assert_int_equal(fit_check_retired_list("01234567, " RUNTIME ",", NULL), 0);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(fit_check_retired_list(bad[i], NULL), -EINVAL);
}

static void never(UNUSED void *ctx)
{
}

static void a_tenant_does_not_wait_for_the_whole_queue_of_another(UNUSED void **state)
{
	auto_with(timer_free) struct timer *wake = timer_new(never, NULL);
	struct turn greedy[5] = { 0 }, modest = { 0 };
	struct lane lane = { .width = 1 };

	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		assert_int_equal(lane_enter(&lane, &greedy[i], "greedy", wake), i == 0);
	assert_false(lane_enter(&lane, &modest, "modest", wake));
	lane_leave(&greedy[0]);
	assert_true(timer_running(wake) && lane_enter(&lane, &modest, "modest", wake));
	lane_leave(&greedy[1]);
	assert_false(greedy[2].running);
	lane_leave(&modest);
	assert_true(greedy[2].running && !greedy[3].running);
}

static void the_name_of_a_cpu_follows_its_features_and_not_its_core(UNUSED void **state)
{
	struct kvm_cpuid_entry2 leaves[] = { { .function = 1, .eax = 0x806f8, .ecx = 1 },
					     { .function = 7, .ebx = 0x20 },
					     { .function = 0xb } };
	char first[CPU_NAME_SIZE], second[CPU_NAME_SIZE];

	cpu_name_of_leaves(leaves, ARRAY_SIZE(leaves), first);
	/* Stored snapshots have such names, so this one must never change. */
	assert_string_equal(first, "82902acfe7b51ab5");
	leaves[0].ebx = 3 << 24; /* the APIC's id */
	leaves[0].eax++;	 /* the stepping */
	leaves[2].edx = 3;
	cpu_name_of_leaves(leaves, ARRAY_SIZE(leaves), second);
	assert_string_equal(first, second);
	leaves[1].ebx = 0; /* AVX2 */
	cpu_name_of_leaves(leaves, ARRAY_SIZE(leaves), second);
	assert_string_not_equal(first, second);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(until_the_orders_come_only_drafts_go),
		rig_test(a_copy_with_no_order_goes_soon_after_its_last_use),
		rig_test(pressure_takes_only_what_the_bucket_has),
		rig_test(a_snapshot_keeps_its_runtime_unless_that_is_retired),
		rig_test(a_mark_goes_a_day_after_its_pod),
		rig_test(a_list_of_retired_runtimes_is_checked),
		rig_test(a_tenant_does_not_wait_for_the_whole_queue_of_another),
		rig_test(the_name_of_a_cpu_follows_its_features_and_not_its_core),
	};

	return rig_main(tests);
}
