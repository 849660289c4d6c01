#include "shim/record.h"

#include "lib/paths.h"
#include "lib/text.h"
#include "shim/errands.h"
#include "shim/restore.h"
#include "shim/roster.h"
#include "test/unit/peer.h"

/* As the first release wrote it. Every later one must read it. */
#define VERSION_1                                                                         \
	"{\"version\":1,\"runtime\":\"0123abcd\",\"accelerator\":\"kvm\","                \
	"\"vm\":{\"cpus\":1,\"memoryMiB\":512,\"diskMiB\":1024},\"forkable\":true,"       \
	"\"address\":167772161,\"disks\":[{\"kind\":\"image\"},"                          \
	"{\"kind\":\"volume\",\"name\":\"home\"}],\"containers\":{\"init\":{\"exit\":0}," \
	"\"main\":{\"id\":\"b2\",\"layer\":\"a1\",\"mounts\":{\"/tmp\":\"/run/sunaba/disk/t\"}}}}"

static json_t *parse(const char *text)
{
	json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);

	assert_non_null(value);
	return value;
}

static void a_pod_is_described_as_in_version_1(UNUSED void **state)
{
	auto_json json_t *roster = json_object(), *expected = parse(VERSION_1), *record = NULL;
	struct vm vm = { .disks = { { .key = "/image" }, { .key = "home", .writable = true } },
			 .n_disks = 2 };

	assert_int_equal(record_parse(expected, &vm.machine, NULL), 0);
	assert_string_equal(vm.machine.runtime_root, RUNTIMES_DIRECTORY "/0123abcd");
	roster_add(roster, "init", "c3", "c3");
	roster_note_start(roster, "c3");
	roster_note_exit(roster, "c3", 0);
	roster_remove(roster, "c3");
	roster_add(roster, "failed", "d4", "d4");
	roster_remove(roster, "d4");
	roster_add(roster, "main", "b2", "a1");
	roster_set_mounts(roster, "b2", json_at(expected, "containers", "main", "mounts"));
	assert_false(roster_is_settled(roster));
	roster_note_start(roster, "b2");
	assert_true(roster_is_settled(roster));

	record = record_describe(&vm, 0x0a000001, roster);
	assert_true(json_equal(record, expected));
}

static void a_flaw_is_named(UNUSED void **state)
{
	static const char *const cases[][3] = {
		{ "version", "2", "version 2" },
		{ "runtime", "\"../../etc\"", "runtime root" },
		{ "accelerator", "\"xen\"", "accelerator" },
		{ "vm", "{\"cpus\":0}", "cpus" },
		{ "disks", "[{\"kind\":\"volume\"}]", "disk 1" },
		{ "containers", "[]", "containers" },
		{ "containers", "{\"a\":{\"exit\":256}}", "container a" },
		{ "containers", "{\"a\":{\"id\":\"../x\",\"layer\":\"a\",\"mounts\":{}}}",
		  "container a" },
		{ "containers", "{\"a\":{\"id\":\"a\",\"layer\":\"a\",\"mounts\":{\"/\":1}}}",
		  "container a" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *record = parse(VERSION_1);
		struct machine machine;
		struct error err;

		json_object_set_new(record, cases[i][0], parse(cases[i][1]));
		assert_true(record_parse(record, &machine, &err) < 0);
		assert_non_null(strstr(err.message, cases[i][2]));
	}
}

static void no_damage_leads_out_of_the_runtimes(UNUSED void **state)
{
	unsigned seed = 1, accepted = 0;

	for (int round = 0; round < 3000; round++) {
		char text[] = VERSION_1;
		auto_json json_t *record = NULL;
		struct machine machine;

		text[rand_r(&seed) % (sizeof(text) - 1)] = "./0a\"-"[rand_r(&seed) % 6];
		record = json_loads(text, 0, NULL);
		if (record_parse(record, &machine, NULL) < 0)
			continue;
		accepted++;
		assert_null(
			strpbrk(text_after(machine.runtime_root, RUNTIMES_DIRECTORY "/"), "./"));
	}
	assert_true(accepted > 0);
}

static void a_vm_waits_only_for_running_containers(UNUSED void **state)
{
	auto_json json_t *record = parse(VERSION_1), *roster = json_object();
	struct restore restore = { .unclaimed = json_at(record, "containers") };

	roster_add(roster, "main", "e5", "a1");
	assert_false(restore_has_everyone(&restore, roster));
	roster_set_mounts(roster, "e5", json_at(restore_find(&restore, "main"), "mounts"));
	assert_true(restore_has_everyone(&restore, roster));
	restore_claim(&restore, "main");
	assert_null(restore_find(&restore, "main"));
	assert_false(restore_is_complete(&restore));
	restore_claim(&restore, "init");
	assert_true(restore_is_complete(&restore));
}

static void only_kubelets_own_commands_are_errands(UNUSED void **state)
{
	auto_json json_t *plan = parse(
		"{\"probes\":{\"exec\":[{\"container\":\"a\",\"command\":[\"true\"]}]},"
		"\"hooks\":{\"postStart\":{\"a\":[\"true\"]},\"preStop\":{\"b\":[\"true\"]}}}");
	Grpc__Process process = GRPC__PROCESS__INIT;
	json_t *probe = NULL;

	process.args = (char *[]){ "true", "more" };
	process.n_args = 1;
	assert_int_equal(errand_of(plan, "a", &process, false, &probe), ERRAND_NONE);
	process.nullstdin = true;
	assert_int_equal(errand_of(plan, "a", &process, true, &probe), ERRAND_POST_START);
	assert_int_equal(errand_of(plan, "b", &process, true, &probe), ERRAND_PRE_STOP);
	assert_int_equal(errand_of(plan, "c", &process, true, &probe), ERRAND_NONE);
	assert_null(probe);
	assert_int_equal(errand_of(plan, "a", &process, false, &probe), ERRAND_PROBE);
	assert_non_null(probe);
	process.n_args = 2;
	assert_int_equal(errand_of(plan, "a", &process, false, &probe), ERRAND_NONE);
}

static void a_stop_never_waits_for_ever(UNUSED void **state)
{
	static const struct {
		const char *plan;
		int64_t waited_ms;
		bool waits;
	} cases[] = {
		{ "{}", 0, false },
		{ "{\"saveOnEviction\":true}", 0, true },
		{ "{\"saveOnEviction\":true}", 20000, false },
		{ "{\"saveOnEviction\":true,\"ending\":\"stop\"}", 0, false },
		{ "{\"saveOnEviction\":true,\"ending\":\"save\"}", 599999, true },
		{ "{\"saveOnEviction\":true,\"ending\":\"save\"}", 600000, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *plan = parse(cases[i].plan);

		assert_int_equal(errand_stop_must_wait(plan, cases[i].waited_ms), cases[i].waits);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pod_is_described_as_in_version_1),
		cmocka_unit_test(a_flaw_is_named),
		cmocka_unit_test(no_damage_leads_out_of_the_runtimes),
		cmocka_unit_test(a_vm_waits_only_for_running_containers),
		cmocka_unit_test(only_kubelets_own_commands_are_errands),
		cmocka_unit_test(a_stop_never_waits_for_ever),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
