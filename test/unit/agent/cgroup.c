#include "agent/cgroup.h"

#include "agent/devices.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void reads_numbers(UNUSED void **state)
{
	struct span events = span_from("oom_kill_x 7\noom 2\noom_kill 1\n");

	assert_int_equal(cgroup_parse(events, "oom"), 2);
	assert_int_equal(cgroup_parse(events, "oom_kill"), 1);
	assert_int_equal(cgroup_parse(events, "low"), 0);
	assert_int_equal(cgroup_parse(span_from("4096\n"), NULL), 4096);
	assert_int_equal(cgroup_parse(span_from("max\n"), NULL), UINT64_MAX);
}

static void only_a_final_wildcard_lifts_the_device_filter(UNUSED void **state)
{
	Grpc__LinuxDeviceCgroup all = GRPC__LINUX_DEVICE_CGROUP__INIT, none, disk;
	Grpc__LinuxResources resources = GRPC__LINUX_RESOURCES__INIT;

	all.allow = true;
	all.major = all.minor = -1;
	all.access = "rwm";
	none = disk = all;
	none.allow = false;
	disk.type = "b";

	assert_false(devices_unrestricted(NULL));
	resources.n_devices = 2;
	resources.devices = (Grpc__LinuxDeviceCgroup *[]){ &none, &all };
	assert_true(devices_unrestricted(&resources));
	resources.devices = (Grpc__LinuxDeviceCgroup *[]){ &all, &none };
	assert_false(devices_unrestricted(&resources));
	resources.devices = (Grpc__LinuxDeviceCgroup *[]){ &none, &disk };
	assert_false(devices_unrestricted(&resources));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_numbers),
		cmocka_unit_test(only_a_final_wildcard_lifts_the_device_filter),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
