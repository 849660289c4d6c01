#include "agent/filter.h"

#include "lib/json.h"
#include "lib/oci.h"
#include "lib/ttrpc_wire.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

static int compile(const char *profile, struct filter *ret)
{
	auto_json json_t *config =
		json_pack("{s{so}}", "linux", "seccomp", json_loads(profile, 0, NULL));
	auto_with(message_free) Grpc__Spec *spec = NULL;

	assert_int_equal(oci_spec_parse(config, &spec, NULL), 0);
	return filter_compile(spec->linux->seccomp, ret, NULL);
}

/* The errno that a child gets for the call, under the filter. */
static int outcome(const struct filter *filter, long number, long argument)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || filter_load(filter, NULL) < 0)
			abort();
		syscall(SYS_exit_group, syscall(number, argument) < 0 ? errno : 0);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void the_kernel_enforces_the_profile(UNUSED void **state)
{
	static const char profile[] =
		"{\"defaultAction\": \"SCMP_ACT_ERRNO\", \"architectures\": [\"SCMP_ARCH_X86\"],"
		" \"syscalls\": ["
		"  {\"action\": \"SCMP_ACT_ALLOW\", \"names\": [\"exit_group\", \"no_such_call\"]},"
		"  {\"action\": \"SCMP_ACT_ERRNO\", \"errnoRet\": 28, \"names\": [\"getppid\"]},"
		"  {\"action\": \"SCMP_ACT_ALLOW\", \"names\": [\"umask\"], \"args\": ["
		"   {\"index\": 0, \"op\": \"SCMP_CMP_EQ\", \"value\": 1},"
		"   {\"index\": 0, \"op\": \"SCMP_CMP_EQ\", \"value\": 2}]}]}";
	struct filter filter = { 0 };

	assert_int_equal(outcome(&filter, SYS_getpid, 0), 0);
	assert_int_equal(compile(profile, &filter), 0);
	assert_int_equal(outcome(&filter, SYS_getpid, 0), EPERM);
	assert_int_equal(outcome(&filter, SYS_getppid, 0), ENOSPC);
	assert_int_equal(outcome(&filter, SYS_umask, 1), 0);
	assert_int_equal(outcome(&filter, SYS_umask, 2), 0);
	assert_int_equal(outcome(&filter, SYS_umask, 3), EPERM);
	assert_int_equal(outcome(&filter, SYS_epoll_create1, 0), ENOSYS);
	filter_done(&filter);
}

static void refuses_what_it_cannot_enforce(UNUSED void **state)
{
	struct filter filter;

	assert_int_equal(compile("{\"defaultAction\": \"SCMP_ACT_NOTIFY\"}", &filter), -EINVAL);
	assert_int_equal(
		compile("{\"defaultAction\": \"SCMP_ACT_LOG\", \"flags\": [\"X\"]}", &filter),
		-EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_kernel_enforces_the_profile),
		cmocka_unit_test(refuses_what_it_cannot_enforce),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
