#include "controller/link.h"

#include "test/unit/controller/fixture.h"

#define AUDIENCE "'authenticated':true,'audiences':['sunaba.dev/controller']"
#define ACCOUNT "'username':'system:serviceaccount:sunaba-system:sunaba-node'"
#define NODES(names) "'extra':{'authentication.kubernetes.io/node-name':[" names "]}"

static void a_review_must_confirm_audience_account_and_node(UNUSED void **state)
{
	static const char *const cases[][3] = {
		{ "'audiences':['sunaba.dev/controller']", ACCOUNT "," NODES("'a'"), "not valid" },
		{ "'authenticated':true", ACCOUNT "," NODES("'a'"), "audience" },
		{ AUDIENCE, "'username':'system:serviceaccount:x:sunaba-node'," NODES("'a'"),
		  "not that" },
		{ AUDIENCE, ACCOUNT, "not bound" },
		{ AUDIENCE, ACCOUNT "," NODES("'a','b'"), "not bound" },
		{ AUDIENCE, ACCOUNT "," NODES("'a'"), NULL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *review =
			parse("{'status':{%s,'user':{%s}}}", cases[i][0], cases[i][1]);
		const char *node = NULL;
		struct error err;

		assert_int_equal(link_reviewed_node(review, &node, &err),
				 cases[i][2] ? -EACCES : 0);
		assert_says(cases[i][2] ? err.message : node, cases[i][2] ?: "a");
	}
}

static int read_back(const struct identity *certificate_of, const struct identity *key_of)
{
	auto_json json_t *certificate = identity_certificate_pem(certificate_of);
	auto_json json_t *key = identity_key_pem(key_of);
	auto_identity struct identity read = { 0 };

	return identity_read_ca(span_from(json_string_value(certificate)),
				span_from(json_string_value(key)), &read, NULL);
}

static void only_a_current_ca_with_its_own_key_is_read(UNUSED void **state)
{
	auto_identity struct identity root = { 0 }, expired = { 0 }, server = { 0 };

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "root", 60, NULL, &root, NULL), 0);
	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "old", -60, NULL, &expired, NULL), 0);
	assert_int_equal(identity_issue(CERTIFICATE_SERVER, "a.test", 60, &root, &server, NULL), 0);
	assert_int_equal(read_back(&root, &root), 0);
	assert_true(read_back(&root, &server) < 0);
	assert_true(read_back(&expired, &expired) < 0);
	assert_true(read_back(&server, &server) < 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_review_must_confirm_audience_account_and_node),
		cmocka_unit_test(only_a_current_ca_with_its_own_key_is_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
