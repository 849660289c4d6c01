#include "lib/sandbox.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define UID "0b0c6d2e-1111-4222-8333-abcdefabcdef"
/* Users store ids. */
#define ID "ca8b22d00b0c6d2e111142228333abcdefabcdef"

static int id_of(const char *namespace, const char *uid, char out[SANDBOX_ID_SIZE])
{
	auto_json json_t *sandbox =
		json_pack("{s{ss ss*}}", "metadata", "namespace", namespace, "uid", uid);

	return sandbox_id(sandbox, out);
}

static void an_id_is_the_namespaces_tag_and_the_uid(UNUSED void **state)
{
	char id[SANDBOX_ID_SIZE];

	assert_int_equal(id_of("team", UID, id), 0);
	assert_string_equal(id, ID);
	assert_true(sandbox_id_is_of(id, "team"));
	assert_false(sandbox_id_is_of(id, "team2"));
	assert_false(sandbox_id_is_of(id, ""));
}

static void an_unusual_uid_has_no_id(UNUSED void **state)
{
	static const char *const uids[] = { NULL,	"",
					    "0b0c6d2e", (UID "0"),
					    (UID UID),	"0B0C6D2E-1111-4222-8333-ABCDEFABCDEF" };
	char id[SANDBOX_ID_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(uids); i++)
		assert_int_equal(id_of("team", uids[i], id), -EINVAL);
}

static void only_forty_hexadecimal_digits_are_an_id(UNUSED void **state)
{
	assert_true(sandbox_id_is_valid(ID));
	assert_false(sandbox_id_is_valid(NULL));
	assert_false(sandbox_id_is_valid(&ID[1]));
	assert_false(sandbox_id_is_valid(ID "0"));
	assert_false(sandbox_id_is_valid(ID "/.."));
}

static void assert_default(const char *annotation, const char *expected)
{
	auto_json json_t *pod = json_pack("{s{s{ss*}} s{s[{ss}{ss}]}}", "metadata", "annotations",
					  "kubectl.kubernetes.io/default-container", annotation,
					  "spec", "containers", "name", "first", "name", "second");

	assert_string_equal(pod_default_container(pod), expected);
}

static void the_default_container_is_the_named_one_or_the_first(UNUSED void **state)
{
	assert_default(NULL, "first");
	assert_default("second", "second");
	assert_default("missing", "first");
	assert_null(pod_default_container(NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_id_is_the_namespaces_tag_and_the_uid),
		cmocka_unit_test(an_unusual_uid_has_no_id),
		cmocka_unit_test(only_forty_hexadecimal_digits_are_an_id),
		cmocka_unit_test(the_default_container_is_the_named_one_or_the_first),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
