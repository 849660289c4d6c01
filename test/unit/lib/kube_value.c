#include "lib/kube/value.h"

#include "lib/kube/config.h"
#include "test/unit/controller/fixture.h"

static void a_diff_is_a_merge_patch(UNUSED void **state)
{
	auto_json json_t *from = parse("{'a':1,'b':{'c':1,'d':2},'e':[1],'f':{}}");
	auto_json json_t *to = parse("{'b':{'c':1,'g':3},'e':[1,2],'f':{}}");
	auto_json json_t *patch = kube_diff(from, to);

	assert_json(patch, "{'a':null,'b':{'d':null,'g':3},'e':[1,2]}");
}

static void base64_round_trips(UNUSED void **state)
{
	unsigned seed = 1;
	uint8_t bytes[40];

	for (size_t len = 0; len < sizeof(bytes); len++) {
		auto_json json_t *text = kube_bytes_encode(SPAN(bytes, len));
		auto_buf struct buf back = { 0 };

		assert_int_equal(kube_bytes_decode(json_string_value(text), &back), 0);
		assert_int_equal(back.len, len);
		assert_memory_equal(back.data, bytes, len);
		assert_int_equal(kube_bytes_decode("YQ=a", &back), -EINVAL);
		bytes[len] = rand_r(&seed);
	}
}

static void quantities_round_up(UNUSED void **state)
{
	static const struct {
		const char *json;
		double unit;
		int64_t amount;
	} cases[] = {
		{ "'1.5Gi'", 1, 1610612736 },
		{ "'1G'", 0x1p20, 954 },
		{ "0.3", 1e-3, 300 },
		{ "'100m'", 1e-3, 100 },
		{ "'1n'", 1e-3, 1 },
		{ "'12e2'", 1, 1200 },
		{ "'1E'", 1e9, 1000000000 },
		{ "'0x10'", 1, -1 },
		{ "'inf'", 1, -1 },
		{ "'-1'", 1, -1 },
		{ "'1 Gi'", 1, -1 },
		{ "''", 1, -1 },
		{ "true", 1, -1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *json = parse("%s", cases[i].json);
		uint64_t amount;

		assert_int_equal(kube_quantity(json, cases[i].unit, &amount) < 0 ? -1
										 : (int64_t)amount,
				 cases[i].amount);
	}
}

static void times_have_zones(UNUSED void **state)
{
	auto_json json_t *text = kube_time(86400999);
	int64_t ms;

	assert_json(text, "'1970-01-02T00:00:00Z'");
	assert_int_equal(kube_time_parse("1970-01-02T01:30:00.2509+01:30", &ms), 0);
	assert_int_equal(ms, 86400250);
	assert_int_equal(kube_time_parse("1970-01-02T00:00:00", &ms), -EINVAL);
}

static void selectors_match_as_in_kubernetes(UNUSED void **state)
{
	static const struct {
		const char *term;
		bool valid, matches;
	} cases[] = {
		{ "'key':'a','operator':'In','values':['0','1']", true, true },
		{ "'key':'b','operator':'In','values':['1']", true, false },
		{ "'key':'a','operator':'NotIn','values':['1']", true, false },
		{ "'key':'b','operator':'NotIn','values':['1']", true, true },
		{ "'key':'a','operator':'Exists'", true, true },
		{ "'key':'a','operator':'DoesNotExist'", true, false },
		{ "'key':'a','operator':'In'", false, false },
		{ "'key':'a','operator':'Gt'", false, false },
	};
	auto_json json_t *labels = parse("{'a':'1'}");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *selector = parse("{'matchExpressions':[{%s}]}", cases[i].term);

		assert_int_equal(kube_selector_check(selector, NULL) == 0, cases[i].valid);
		if (cases[i].valid)
			assert_int_equal(kube_selector_matches(selector, labels), cases[i].matches);
	}
}

static int parse_kubeconfig(const char *user, struct kube_config **ret, struct error *err)
{
	auto_free char *text =
		text_format("current-context: b\n"
			    "contexts: [{name: a}, {name: b, context: {cluster: c, user: u}}]\n"
			    "clusters:\n- name: c\n  cluster:\n    server: https://api.test/\n"
			    "    certificate-authority: ca.crt\n"
			    "users: [{name: u, user: {%s}}]\n",
			    user);

	return kube_config_parse(span_from(text), "/etc", ret, err);
}

static void a_kubeconfig_gives_its_current_context(UNUSED void **state)
{
	auto_with(kube_config_free) struct kube_config *config = NULL;
	struct error err;

	assert_int_equal(parse_kubeconfig("exec: {command: x}", &config, &err), -ENOTSUP);
	assert_says(err.message, "\"exec\" is not supported");
	assert_int_equal(parse_kubeconfig("token: *a", &config, &err), -EINVAL);
	assert_says(err.message, "line 8: *a follows no anchor");
	assert_int_equal(parse_kubeconfig("tokenFile: /t, client-key-data: YQ==", &config, &err),
			 0);
	assert_string_equal(config->server, "https://api.test");
	assert_string_equal(config->ca.file, "/etc/ca.crt");
	assert_string_equal(config->token.file, "/t");
	assert_int_equal(config->key.data.len, 1);
	assert_memory_equal(config->key.data.data, "a", 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_diff_is_a_merge_patch),
		cmocka_unit_test(base64_round_trips),
		cmocka_unit_test(quantities_round_up),
		cmocka_unit_test(times_have_zones),
		cmocka_unit_test(selectors_match_as_in_kubernetes),
		cmocka_unit_test(a_kubeconfig_gives_its_current_context),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
