#include "test/unit/controller/world.h"

static void policies_that_select_the_pod_add_up_in_name_order(UNUSED void **state)
{
	json_t *going = put_policy("going", "'allow':[{'hosts':['c.test']}]");

	json_object_set_new(json_at(going, "metadata"), "deletionTimestamp", json_string("now"));
	put_policy("z", "'allow':[{'anyPublicHost':true}]");
	put_policy("other",
		   "'podSelector':{'matchLabels':{'app':'b'}},'allow':[{'hosts':['b.test']}]");
	put_policy("a", "'podSelector':{'matchLabels':{'app':'a'}},"
			"'allow':[{'cidrs':['203.0.113.0/24'],'ports':[{'port':5,'endPort':9},"
			"{'port':7,'protocol':'UDP'},{'port':1,'endPort':4}]}]");
	compile();
	assert_json(plan, "{'version':1,'uid':'p','namespace':'n','name':'p','env':{},"
			  "'inbound':{'tcp':[],'udp':[]},'volumes':{},"
			  "'vm':{'cpus':1,'memoryMiB':512,'diskMiB':10240},'egress':{'rules':["
			  "{'id':'EgressPolicy/a:allow[0]','cidrs':['203.0.113.0/24'],"
			  "'ports':[[1,9]],'udpPorts':[[7,7]]},"
			  "{'id':'EgressPolicy/z:allow[0]','hosts':['*']," WEB "}]}}");
	assert_json(findings, "{'EgressPolicy/a':{},'EgressPolicy/z':{}}");
}

static void names_mean_the_same_in_any_spelling(UNUSED void **state)
{
	put_policy("a", "'allow':[{'hosts':['A.Test.','B\\u00dcCHER.test.','*.bu\\u0308cher.test',"
			"'fa\\u00df.test','\\uff41\\u3002test','_srv.\\u00fc.test']}]");
	assert_json(json_at(json_array_get(compile(), 0), "hosts"),
		    "['a.test','xn--bcher-kva.test','*.xn--bcher-kva.test','xn--fa-hia.test',"
		    "'a.test','_srv.xn--tda.test']");
}

static void an_invalid_policy_names_the_field_and_keeps_its_rules(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{'hosts':['a.test']},{'hosts':['a.test','a.test:1']}",
		  "spec.allow[1].hosts[1]: " },
		{ "{'hosts':['https://b\\u00fccher.test']}", "with no scheme" },
		{ "{'hosts':['\\uff0a.a.test']}", "not a host name" },
		{ "{'hosts':['\\uff11.2.3.4']}", "belong in cidrs" },
		{ "{'hosts':['\\u0301a.test']}", "not a host name" },
		{ "{'hosts':['*']}", "not a host name" },
		{ "{'cidrs':['203.0.113.1/24']}", "spec.allow[0].cidrs[0]: " },
		{ "{}", "exactly one of" },
		{ "{'anyPublicHost':false}", "write true" },
		{ "{'anyPublicHost':true,'privateCIDRs':['10.0.0.0/8']}", "privateCIDRs: needs" },
		{ "{'anyPublicHost':true," BEARER("s", "K") "}", "credential: needs hosts" },
		{ "{'hosts':['a.test'],'credential':{'headers':[]}}", "headers: must have from 1" },
		{ "{'hosts':['a.test'],'credential':{'headers':[{'name':'A','secretKeyRef':"
		  "{'name':'s','key':'k'}},{'name':'a'}]}}",
		  "headers[1].name: the header a is given twice" },
		{ "{'sandboxes':{'podSelector':{}}}", "ports: " },
		{ "{'sandboxes':{},'ports':[{'port':1}]}", "sandboxes: needs a podSelector" },
		{ "{'services':[{'namespace':'a'}]}", "services[0]: " },
		{ "{'hosts':['a.test'],'htp':[]}", "htp" },
		{ "{'hosts':['a.test'],'http':[]}", "spec.allow[0].http: " },
		{ "{'hosts':['a.test'],'http':[{'paths':['v1']}]}",
		  "spec.allow[0].http[0].paths[0]: " },
		{ "{'hosts':['a.test'],'ports':[{'port':2,'endPort':1}]}", "ports[0].endPort: " },
		{ "{'hosts':['a.test'],'ports':[{'port':2,'protocol':'SCTP'}]}",
		  "ports[0].protocol: " },
		{ "{'hosts':['a.test'],'http':[{}],'ports':[{'port':2,'protocol':'UDP'}]}",
		  "only with TCP" },
	};

	put_policy("updated", "'allow':[{'hosts':['good.test']}]");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_free char *fields = text_format("'allow':[%s]", cases[i][0]);

		assert_says(json_text(put_policy("new", fields), "invalid"), cases[i][1]);
		assert_says(json_text(put_policy("updated", fields), "invalid"), cases[i][1]);
		assert_json(compile(),
			    "[{'id':'EgressPolicy/updated:allow[0]','hosts':['good.test']," WEB
			    "}]");
	}
}

static void the_status_carries_the_last_good_version_across_a_restart(UNUSED void **state)
{
	store(world.cluster_policies, policy_trim_cluster,
	      parse("{'metadata':{'name':'c','generation':2},'spec':{'deny':[{'hosts':['-:']}]},"
		    "'status':{'accepted':{'generation':1,'spec':{'deny':[{'hosts':['b.test']}]}}}"
		    "}"));
	put_policy("a", "'allow':[{'hosts':['a.test']}]");
	assert_int_equal(json_array_size(compile()), 1);
	assert_json(json_at(json_array_get(json_at(plan, "egress", "deny"), 0), "hosts"),
		    "['b.test']");
}

static void a_cluster_policy_that_was_never_valid_fails_closed(UNUSED void **state)
{
	put_policy("a", "'mode':'Audit','allow':[{'hosts':['a.test']}]");
	put_cluster_policy("baseline", "'allow':[{'hosts':['-:']}]");
	put_cluster_policy("elsewhere", "'podSelector':{'matchLabels':{'app':'b'}},"
					"'deny':[{'hosts':['-:']}]");
	assert_int_equal(json_array_size(compile()), 3);

	put_cluster_policy("c", "'deny':[{'hosts':['-:']}]");
	assert_json(compile(), "[]");
	assert_finding("EgressPolicy/a", TROUBLE_BLOCKED, "ClusterEgressPolicy/c is invalid");
	put_cluster_policy("c", "'ceiling':{},'podSelector':{'matchExpressions':[{'key':'x'}]}");
	assert_json(compile(), "[]");
}

static void a_pod_whose_namespace_is_unknown_has_no_egress(UNUSED void **state)
{
	put_policy("a", "'allow':[{'hosts':['a.test']}]");
	json_decref((json_t *)take_ptr(&world.namespace));
	assert_json(compile(), "[]");
}

static void cluster_policies_give_a_baseline_and_denies(UNUSED void **state)
{
	put_cluster_policy("other", "'namespaceSelector':{'matchLabels':{'tier':'tin'}},"
				    "'allow':[{'anyPublicHost':true}]");
	put_cluster_policy("c",
			   "'namespaceSelector':{'matchLabels':{'tier':'gold'}},'ceiling':{},"
			   "'allow':[{'hosts':['a.test']}],'deny':[{'cidrs':['2001:db8::/32']},"
			   "{'hosts':['b.test'],'http':[{'methods':['PUT']}]}]");
	put_policy("a", "'allow':[{'hosts':['b.test']}]");
	compile();
	assert_json(json_at(plan, "egress"),
		    "{'rules':[{'id':'ClusterEgressPolicy/c:allow[0]','hosts':['a.test']," WEB "}],"
		    "'deny':[{'id':'ClusterEgressPolicy/c:deny[0]','cidrs':['2001:db8::/32'],"
		    "'ports':[[1,65535]],'udpPorts':[[1,65535]]},"
		    "{'id':'ClusterEgressPolicy/c:deny[1]','hosts':['b.test'],"
		    "'http':[{'methods':['PUT']}],'ports':[[1,65535]]}]}");
	assert_finding("EgressPolicy/a", TROUBLE_CEILING,
		       "spec.allow[0] is outside the ceiling of ClusterEgressPolicy/c");
	assert_finding("ClusterEgressPolicy/c", TROUBLE_NONE, NULL);
}

static void several_ceilings_intersect(UNUSED void **state)
{
	put_cluster_policy("c", "'ceiling':{'allow':[{'hosts':['*.a.test','b.test']}]}");
	put_cluster_policy("d", "'ceiling':{'allow':[{'hosts':['x.a.test','c.test'],"
				"'ports':[{'port':443}]}]}");
	put_policy("a", "'allow':[{'anyPublicHost':true,'http':[{'methods':['GET']}]}]");
	assert_json(compile(), "[{'id':'EgressPolicy/a:allow[0]','hosts':['x.a.test'],"
			       "'ports':[[443,443]],'http':[{'methods':['GET']}]}]");
	assert_finding("EgressPolicy/a", TROUBLE_CEILING, "spec.allow[0] is cut down");
}

static void audit_mode_is_bound_by_the_cluster(UNUSED void **state)
{
	put_policy("a", "'mode':'Audit'");
	assert_json(
		compile(),
		"[{'id':'EgressPolicy/a:mode','audit':true,'hosts':['*'],"
		"'privateCIDRs':['0.0.0.0/0','::/0'],'ports':[[1,65535]],'udpPorts':[[1,65535]]},"
		"{'id':'EgressPolicy/a:mode','audit':true,'cidrs':['0.0.0.0/0'],"
		"'ports':[[1,65535]],'udpPorts':[[1,65535]]}]");
	put_cluster_policy("c", "'ceiling':{'allow':[{'hosts':['a.test']}]}");
	assert_json(compile(),
		    "[{'id':'EgressPolicy/a:mode','audit':true,'hosts':['a.test']," WEB "}]");
	assert_finding("EgressPolicy/a", TROUBLE_NONE, NULL);
	put_cluster_policy("d", "'allowAuditMode':false");
	assert_json(compile(), "[]");
	assert_finding("EgressPolicy/a", TROUBLE_AUDIT, "ClusterEgressPolicy/d forbids");
}

static void a_namespace_can_only_tighten_limits_and_inspection(UNUSED void **state)
{
	put_cluster_policy("c", "'inspection':'Always',"
				"'limits':{'connections':2000,'bytesPerSecond':'1Ti'}");
	put_cluster_policy("d", "'limits':{'connections':1500}");
	put_policy("a", "'inspection':'AsNeeded',"
			"'limits':{'connections':1800,'requestsPerSecond':5}");
	put_policy("b", "'limits':{'requestsPerSecond':7}");
	compile();
	assert_json(json_at(plan, "egress"),
		    "{'rules':[],'inspectAll':true,'limits':{'connections':1500,"
		    "'requestsPerSecond':5,'bytesPerSecond':1099511627776}}");
	assert_finding("EgressPolicy/a", TROUBLE_CEILING, "limits.connections");
	assert_finding("EgressPolicy/b", TROUBLE_NONE, NULL);
}

static void an_unavailable_credential_is_found_with_or_without_a_pod(UNUSED void **state)
{
	json_t *policy =
		put_policy("a", "'allow':[{'hosts':['a.test']," BEARER("s", "MISSING") "}]");

	findings = plan_preview(&world, policy);
	assert_finding("EgressPolicy/a", TROUBLE_CREDENTIAL, "spec.allow[0].credential: no such");
	assert_int_equal(n_resolved, 0);
	compile();
	assert_finding("EgressPolicy/a", TROUBLE_CREDENTIAL, "spec.allow[0].credential: no such");
	assert_non_null(json_text(plan, "env", "MISSING"));
}

static void two_credentials_for_one_request_are_a_conflict(UNUSED void **state)
{
	static const struct {
		const char *fields;
		bool conflicts;
	} cases[] = {
		{ "'hosts':['x.a.test']," BEARER("t", "K"), true },
		{ "'hosts':['x.a.test']," BEARER("s", "OTHER"), false },
		{ "'hosts':['a.test']," BEARER("t", "K"), false },
		{ "'hosts':['x.a.test'],'ports':[{'port':8443}]," BEARER("t", "K"), false },
		{ "'hosts':['x.a.test'],'http':[{'paths':['/v1/a']}]," BEARER("t", "K"), true },
		{ "'hosts':['x.a.test'],'http':[{'paths':['/v10']}]," BEARER("t", "K"), false },
		{ "'hosts':['x.a.test'],'http':[{'methods':['HEAD']}]," BEARER("t", "K"), true },
		{ "'hosts':['x.a.test'],'http':[{'methods':['PUT']}]," BEARER("t", "K"), false },
	};

	put_policy("a", "'allow':[{'hosts':['*.a.test'],"
			"'http':[{'methods':['GET'],'paths':['/v1/**']}]," BEARER("s", "K") "}]");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_free char *fields = text_format("'allow':[{%s}]", cases[i].fields);
		enum trouble trouble = cases[i].conflicts ? TROUBLE_CONFLICT : TROUBLE_NONE;

		put_policy("b", fields);
		assert_int_equal(json_array_size(compile()), 2);
		assert_finding("EgressPolicy/a", trouble,
			       cases[i].conflicts ? "EgressPolicy/b:allow[0]" : NULL);
		assert_finding("EgressPolicy/b", trouble, NULL);
	}
}

static void a_plan_over_the_limit_has_no_rules_and_costs_no_credential(UNUSED void **state)
{
	const char *fields = "'allow':[{'hosts':['a.test']," BEARER("s", "K") "}]";

	put_cluster_policy("c", "'deny':[{'hosts':['b.test']}]");
	for (int n = 0; n < EGRESS_MAX_RULES; n++) {
		auto_free char *name = text_format("p%d", n);

		put_policy(name, fields);
	}
	assert_int_equal(json_array_size(compile()), EGRESS_MAX_RULES);
	put_policy("more", fields);
	n_resolved = 0;
	assert_json(compile(), "[]");
	assert_int_equal(n_resolved, 0);
	assert_finding("EgressPolicy/p0", TROUBLE_LIMIT, "257 rules");
	assert_finding("ClusterEgressPolicy/c", TROUBLE_NONE, NULL);
}

static json_t *repeated(size_t n, json_t *item)
{
	json_t *list = json_array();

	while (n--)
		json_array_append(list, item);
	json_decref(item);
	return list;
}

static json_t *put_rules(const char *name, json_t *rules)
{
	return store(world.policies, policy_trim,
		     json_pack("{s{ss ss} s{s{} so}}", "metadata", "namespace", "n", "name", name,
			       "spec", "podSelector", "allow", rules));
}

static void what_a_policy_costs_is_bounded(UNUSED void **state)
{
	json_t *request = json_pack("{so}", "paths", repeated(16, json_sprintf("/%0255d", 0)));
	json_t *peers = json_pack(
		"{s{s{so}} s[{si}]}", "sandboxes", "podSelector", "matchExpressions",
		repeated(9, parse("{'key':'a','operator':'Exists'}")), "ports", "port", 1);

	assert_says(json_text(put_rules("a", repeated(64, peers)), "invalid"), "576 labels");
	assert_says(
		json_text(put_rules("a", repeated(65, parse("{'hosts':['a.test']}"))), "invalid"),
		"65 rules");
	put_rules("a", repeated(16, json_pack("{s[s] so}", "hosts", "a.test", "http",
					      repeated(16, request))));
	assert_json(compile(), "[]");
	assert_finding("EgressPolicy/a", TROUBLE_LIMIT, "1 MiB");
}

static void an_exclusive_policy_silences_what_others_allow(UNUSED void **state)
{
	put_cluster_policy("c", "'allow':[{'hosts':['base.test']}],'deny':[{'hosts':['no.test']}]");
	put_policy("a", "'mode':'Audit','limits':{'connections':7},'deny':[{'hosts':['b.test']}],"
			"'allow':[{'hosts':['a.test']," BEARER("s", "K") "}]");
	put_policy("own", "'exclusive':false,'allow':[{'hosts':['own.test']}]");
	assert_int_equal(json_array_size(compile()), 5);

	put_policy("own", "'exclusive':true,'allow':[{'hosts':['own.test']}]");
	assert_json(compile(), "[{'id':'EgressPolicy/own:allow[0]','hosts':['own.test']," WEB "}]");
	assert_json(json_at(plan, "env"), "{}");
	assert_json(json_at(plan, "egress", "limits"), "{'connections':7}");
	assert_int_equal(json_array_size(json_at(plan, "egress", "deny")), 2);

	assert_finding("EgressPolicy/own", TROUBLE_NONE, NULL);

	put_policy("shut", "'exclusive':true");
	assert_int_equal(json_array_size(compile()), 1);
	assert_finding("EgressPolicy/shut", TROUBLE_RIVAL, "so is EgressPolicy/own");
	assert_finding("EgressPolicy/own", TROUBLE_NONE, NULL);

	put_cluster_policy("c", "'ceiling':{}");
	assert_json(compile(), "[]");
}

static void a_policy_can_deny(UNUSED void **state)
{
	put_policy("a", "'deny':[{'cidrs':['203.0.113.0/24']}]");
	compile();
	assert_json(json_at(plan, "egress", "deny"),
		    "[{'id':'EgressPolicy/a:deny[0]','cidrs':['203.0.113.0/24'],"
		    "'ports':[[1,65535]],'udpPorts':[[1,65535]]}]");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WORLD_TEST(policies_that_select_the_pod_add_up_in_name_order),
		WORLD_TEST(names_mean_the_same_in_any_spelling),
		WORLD_TEST(an_invalid_policy_names_the_field_and_keeps_its_rules),
		WORLD_TEST(the_status_carries_the_last_good_version_across_a_restart),
		WORLD_TEST(a_cluster_policy_that_was_never_valid_fails_closed),
		WORLD_TEST(a_pod_whose_namespace_is_unknown_has_no_egress),
		WORLD_TEST(cluster_policies_give_a_baseline_and_denies),
		WORLD_TEST(several_ceilings_intersect),
		WORLD_TEST(audit_mode_is_bound_by_the_cluster),
		WORLD_TEST(a_namespace_can_only_tighten_limits_and_inspection),
		WORLD_TEST(an_unavailable_credential_is_found_with_or_without_a_pod),
		WORLD_TEST(two_credentials_for_one_request_are_a_conflict),
		WORLD_TEST(a_plan_over_the_limit_has_no_rules_and_costs_no_credential),
		WORLD_TEST(what_a_policy_costs_is_bounded),
		WORLD_TEST(an_exclusive_policy_silences_what_others_allow),
		WORLD_TEST(a_policy_can_deny),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
