#include "gateway/lifecycle/rules.h"

#include "lib/kube/object.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define CANARY "canary"
#define ALL_PORTS "[{'port':1,'endPort':65535},{'port':1,'endPort':65535,'protocol':'UDP'}]"
#define HEADERS(host, headers) "'" host "':[{'transform':{'headers':{" headers "}}}]"
#define FOR_A(headers) "{'allowOut':['a.test'],'rules':{" HEADERS("a.test", headers) "}}"

static json_t *rules_of(const char *text)
{
	auto_json json_t *network = parse("%s", text);
	json_t *rules = NULL;
	struct error err;

	if (rules_parse(network, NULL, "", &rules, &err) < 0)
		fail_msg("%s: %s", text, err.message);
	return rules;
}

static void destinations_become_rules(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{'allow_internet_access':true,'allowPublicTraffic':false,'dnsServers':[],"
		  "'exposeLocalhostPorts':true,'egressProxy':null,'rules':{'a.test':[{}]}}",
		  "{'exclusive':false,'allow':[],'deny':[]}" },
		{ "{'allow_internet_access':false}", "{'exclusive':true,'allow':[],'deny':[]}" },
		{ "{'allowOut':['A.test.','a.test','*.b.test'],'denyOut':['0.0.0.0/0']}",
		  "{'exclusive':true,'allow':[{'hosts':['a.test','*.b.test']}],'deny':[]}" },
		{ "{'allowOut':['0.0.0.0/0'],'denyOut':['192.0.2.1','2001:db8::1']}",
		  "{'exclusive':false,'allow':[{'anyPublicHost':true}],"
		  "'deny':[{'cidrs':['192.0.2.1/32','2001:db8::1/128']}]}" },
		{ "{'allowOut':['192.0.2.0/24']}",
		  "{'exclusive':false,'allow':[{'cidrs':['192.0.2.0/24'],'ports':" ALL_PORTS
		  "}],'deny':[]}" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *rules = rules_of(cases[i][0]);

		assert_json(json_at(rules, "spec"), cases[i][1]);
		assert_int_equal(rules_are_empty(rules), i == 0);
	}
}

static void header_values_go_only_into_the_secret(UNUSED void **state)
{
	auto_json json_t *rules = rules_of(FOR_A("'Authorization':' Bearer hush ','X-Org':'id'"));
	auto_json json_t *box = parse("{'metadata':{'name':'box','uid':'u'}}");
	auto_json json_t *secret = rules_secret_manifest(rules, box);
	auto_json json_t *policy = rules_policy_manifest(rules, box, "sdk-u-1");
	auto_json json_t *shown = rules_describe(policy);

	assert_json(json_at(secret, "data"), "{'header-0':'aHVzaA==','header-1':'aWQ='}");
	assert_string_equal(kube_annotation(secret, ANNOTATION_HOSTS), "a.test");
	assert_json(json_array_get(json_at(policy, "spec", "allow"), 1),
		    "{'hosts':['a.test'],'ports':[{'port':443}],'credential':{'headers':["
		    "{'name':'Authorization','prefix':'Bearer ',"
		    "'secretKeyRef':{'name':'sdk-u-1','key':'header-0'}},"
		    "{'name':'X-Org','secretKeyRef':{'name':'sdk-u-1','key':'header-1'}}]}}");
	assert_json(json_at(policy, "spec", "podSelector"),
		    "{'matchLabels':{'" LABEL_SANDBOX_UID "':'u'}}");
	assert_json(shown, "{'allowOut':['a.test'],'denyOut':[],'allowPublicTraffic':false,"
			   "'rules':{'a.test':[{'transform':{}}]}}");
}

static void headers_open_no_more_than_allow_out_does(UNUSED void **state)
{
	auto_json json_t *rules = rules_of(
		"{'allowOut':['x.a.test','b.test'],'rules':{" HEADERS("*.a.test", "'A':'b'") "}}");

	assert_json(json_at(json_array_get(json_at(rules, "spec", "allow"), 1), "hosts"),
		    "['x.a.test']");
}

static void a_fork_gets_its_own_secret_and_shares_only_the_users(UNUSED void **state)
{
	auto_json json_t *parent =
		parse("{'metadata':{'name':'sdk-p'},'spec':{'claimName':'c','allow':[{'credential':"
		      "{'headers':[{'secretKeyRef':{'name':'own'}},{'secretKeyRef':{'name':'sdk-p-"
		      "1'}}]}}]}}");
	auto_json json_t *secret = parse("{'metadata':{'name':'sdk-p-1'},'data':{'k':'dg=='}}");
	auto_json json_t *fork = parse("{'metadata':{'name':'fork','uid':'f'}}");
	auto_json json_t *rules = rules_of_objects(parent, secret);
	auto_json json_t *policy = rules_policy_manifest(rules, fork, "sdk-f-2");

	assert_string_equal(rules_secret_of(parent), "sdk-p-1");
	assert_json(json_at(policy, "spec"),
		    "{'exclusive':false,'deny':[],'podSelector':{'matchLabels':{'" LABEL_SANDBOX_UID
		    "':'f'}},'allow':[{'credential':{'headers':[{'secretKeyRef':{'name':'own'}},"
		    "{'secretKeyRef':{'name':'sdk-f-2'}}]}}]}");
}

static void a_refusal_names_the_field_and_never_a_value(UNUSED void **state)
{
	static const struct {
		const char *network;
		int code;
		const char *says;
	} cases[] = {
		{ "[]", EINVAL, "must be an object" },
		{ "{'allowOut':'a.test'}", EINVAL, "network.allowOut: must be a list" },
		{ "{'allowOut':['a.test',7]}", EINVAL, "network.allowOut[1]: " },
		{ "{'allowOut':['https://" CANARY "@a.test/']}", EINVAL, "allowOut[0]" },
		{ "{'allowOut':['192.0.2.1/24']}", EINVAL, "as in 203.0.113.0/24" },
		{ "{'denyOut':['a.test']}", EINVAL, "only addresses" },
		{ "{'allow_internet_access':'no'}", EINVAL, "true or false" },
		{ "{'allowPublicTraffic':true}", ENOSYS, "network.allowPublicTraffic" },
		{ "{'exposeLocalhostPorts':false}", ENOSYS, "exposeLocalhostPorts" },
		{ "{'allowLaterThing':false}", ENOSYS, "allowLaterThing" },
		{ "{'egressProxy':{'password':'" CANARY "'}}", ENOSYS, "egressProxy" },
		{ "{'rules':[]}", EINVAL, "rules: must be an object" },
		{ "{'rules':{'a.test':[{'match':{}}]}}", ENOSYS, "only transform.headers" },
		{ "{'rules':{" HEADERS("a.test", "'A':'" CANARY "'") "}}", EINVAL, "add the host" },
		{ FOR_A("'A':'" CANARY "\\nB: c'"), EINVAL, "rules[a.test]: the header A: " },
		{ FOR_A("'A':7"), EINVAL, "the header A" },
		{ FOR_A("'Bearer " CANARY "':'b'"), EINVAL, "name is not valid" },
		{ FOR_A("'Host':'b'"), EINVAL, "frames a request" },
		{ FOR_A("'A':'b','a':'c'"), EINVAL, "given twice" },
		{ FOR_A("'A':'" CANARY "${e2b.secrets.x}'"), ENOSYS, "placeholders" },
		{ FOR_A("'a':'1','b':'1','c':'1','d':'1','e':'1','f':'1','g':'1','h':'1','i':'1'"),
		  EINVAL, "8 headers" },
		{ "{'allowOut':['*.a.test'],'rules':{" HEADERS("x.a.test", "'A':'b'") "," HEADERS(
			  "*.a.test", "'A':'c'") "}}",
		  ENOSYS, "overlap" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *network = parse("%s", cases[i].network), *rules = NULL;
		struct error err;

		assert_int_equal(rules_parse(network, NULL, "network.", &rules, &err),
				 -cases[i].code);
		assert_says(err.message, cases[i].says);
		assert_null(strstr(err.message, CANARY));
	}
}

static void what_is_shown_of_rules_comes_to_the_same_rules(UNUSED void **state)
{
	static const char *const items[] = { "192.0.2.1", "10.0.0.0/8", "0.0.0.0/0", "::1",
					     "a.test",	  "*.B.test",	"*" };
	unsigned seed = 1;

	for (int round = 0; round < 300; round++) {
		auto_json json_t *network = json_pack("{s[] s[]}", "allowOut", "denyOut");
		auto_json json_t *rules = NULL, *shown = NULL, *again = NULL;

		for (int n = rand_r(&seed) % 5; n > 0; n--)
			json_array_append_new(
				json_at(network, "allowOut"),
				json_string(items[rand_r(&seed) % ARRAY_SIZE(items)]));
		for (int n = rand_r(&seed) % 3; n > 0; n--)
			json_array_append_new(json_at(network, "denyOut"),
					      json_string(items[rand_r(&seed) % 4]));
		assert_int_equal(rules_parse(network, NULL, "", &rules, NULL), 0);
		shown = rules_describe(rules);
		assert_int_equal(rules_parse(shown, NULL, "", &again, NULL), 0);
		assert_true(json_equal(rules, again));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(destinations_become_rules),
		cmocka_unit_test(header_values_go_only_into_the_secret),
		cmocka_unit_test(headers_open_no_more_than_allow_out_does),
		cmocka_unit_test(a_fork_gets_its_own_secret_and_shares_only_the_users),
		cmocka_unit_test(a_refusal_names_the_field_and_never_a_value),
		cmocka_unit_test(what_is_shown_of_rules_comes_to_the_same_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
