#include "lib/oci.h"

#include "lib/json.h"
#include "lib/ttrpc_wire.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* With single quotes, to spare the escapes. */
static const char config[] =
	"{'ociVersion': '1.1.0', 'hostname': null, 'root': {'path': 'rootfs', 'readonly': true},"
	" 'process': {'args': ['sh', '\\' 18446744073709551615'], 'oomScoreAdj': -997,"
	"  'user': {'uid': 4294967294, 'additionalGids': [4, 5]},"
	"  'rlimits': [{'type': 'RLIMIT_CORE', 'hard': 18446744073709551615, 'soft': 1}]},"
	" 'mounts': [{'destination': '/proc', 'type': 'proc', 'options': ['nosuid']}],"
	" 'hooks': {'prestart': [{'path': '/on/the/host'}]},"
	" 'linux': {'cgroupsPath': '/on/the/host', 'sysctl': {'a.b': '1'},"
	"  'namespaces': [{'type': 'network', 'path': '/on/the/host'}],"
	"  'resources': {'devices': [{'allow': false, 'access': 'rwm'}, {'major': 0}]},"
	"  'seccomp': {'syscalls': [{'names': ['a'], 'errnoRet': 0}, {'names': ['b']}]}}}";

static int parse(struct span text, Grpc__Spec **ret, struct error *err)
{
	auto_free char *quoted = malloc(text.len + 1);
	auto_json json_t *value = NULL;
	int r;

	for (size_t i = 0; i < text.len; i++)
		quoted[i] = text.ptr[i] == '\'' ? '"' : text.ptr[i];
	r = oci_load(SPAN(quoted, text.len), &value, err);
	return r < 0 ? r : oci_spec_parse(value, ret, err);
}

static void converts_each_kind_of_field(UNUSED void **state)
{
	auto_with(message_free) Grpc__Spec *spec = NULL;

	assert_int_equal(parse(span_from(config), &spec, NULL), 0);
	assert_string_equal(spec->version, "1.1.0");
	assert_string_equal(spec->hostname, "");
	assert_true(spec->root->readonly);
	assert_string_equal(spec->process->args[1], "\" 18446744073709551615");
	assert_int_equal(spec->process->oomscoreadj, -997);
	assert_int_equal(spec->process->user->uid, 4294967294);
	assert_int_equal(spec->process->user->additionalgids[1], 5);
	assert_int_equal(spec->process->rlimits[0]->hard, UINT64_MAX);
	assert_string_equal(spec->mounts[0]->options[0], "nosuid");
	assert_string_equal(spec->linux->sysctl[0]->key, "a.b");
	assert_string_equal(spec->linux->sysctl[0]->value, "1");
	assert_int_equal(spec->linux->resources->devices[0]->major, -1);
	assert_int_equal(spec->linux->resources->devices[1]->major, 0);
	assert_true(spec->linux->seccomp->syscalls[0]->errno_ret_case);
	assert_false(spec->linux->seccomp->syscalls[1]->errno_ret_case);
}

static void drops_the_paths_of_the_host(UNUSED void **state)
{
	auto_with(message_free) Grpc__Spec *spec = NULL;
	auto_buf struct buf wire = { 0 };

	assert_int_equal(parse(span_from(config), &spec, NULL), 0);
	assert_int_equal(message_pack(&wire, spec), 0);
	assert_non_null(memmem(wire.data, wire.len, "network", strlen("network")));
	assert_null(memmem(wire.data, wire.len, "/on/the/host", strlen("/on/the/host")));
}

static void names_the_field_that_is_wrong(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "[]", "configuration: expected an object" },
		{ "{'process': {'args': ['a', 1]}}", "Process: Args: item 1: expected a string" },
		{ "{'process': {'user': {'uid': -1}}}", "UID: -1 is out of range" },
		{ "{'process': {'user': {'gid': 4294967296}}}", "GID: 4294967296 is out of range" },
		{ "{'root': {'readonly': 1}}", "Readonly: expected true or false" },
		{ "{'linux': {'sysctl': []}}", "Sysctl: expected an object" },
		{ "{'a': 18446744073709551616}", "invalid JSON" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		Grpc__Spec *spec;

		assert_int_equal(parse(span_from(cases[i][0]), &spec, &err), -EINVAL);
		if (!strstr(err.message, cases[i][1]))
			fail_msg("%s gave: %s", cases[i][0], err.message);
	}
}

static void a_damaged_config_is_refused_or_can_be_sent(UNUSED void **state)
{
	unsigned seed = 1, accepted = 0;

	for (int round = 0; round < 3000; round++) {
		auto_with(message_free) Grpc__Spec *spec = NULL, *copy = NULL;
		auto_buf struct buf wire = { 0 };
		char text[sizeof(config)];
		size_t at = rand_r(&seed) % strlen(config);

		memcpy(text, config, sizeof(config));
		text[at] = config[rand_r(&seed) % strlen(config)];
		if (parse(span_from(text), &spec, NULL) < 0)
			continue;
		assert_int_equal(message_pack(&wire, spec), 0);
		copy = message_unpack(&grpc__spec__descriptor, buf_span(&wire));
		assert_non_null(copy);
		accepted++;
	}
	assert_in_range(accepted, 100, 2900);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(converts_each_kind_of_field),
		cmocka_unit_test(drops_the_paths_of_the_host),
		cmocka_unit_test(names_the_field_that_is_wrong),
		cmocka_unit_test(a_damaged_config_is_refused_or_can_be_sent),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
