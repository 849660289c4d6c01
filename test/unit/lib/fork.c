#include "lib/fork.h"

#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define POD "'spec':{'containers':[{'name':'main'}]}"

static json_t *claimed_sandbox(void)
{
	return parse("{'metadata':{'namespace':'n','name':'box','uid':'u','labels':{'own':'1'},"
		     "'annotations':{'" ANNOTATION_PUBLIC_PORTS "':'80'},'ownerReferences':[{}]},"
		     "'spec':{'shutdownTime':'t','shutdownPolicy':'Delete','service':true,"
		     "'operatingMode':'Suspended','volumeClaimTemplates':[{'metadata':{'name':'v'},"
		     "'spec':{'volumeName':'pv','dataSource':{},'storageClassName':'c'}}],"
		     "'podTemplate':{'metadata':{'labels':{'app':'a','" LABEL_CLAIM_UID "':'c',"
		     "'" LABEL_MCP_OWNER "':'model'},"
		     "'annotations':{'note':'n','" ANNOTATION_RESTORE_FROM "':'older',"
		     "'" ANNOTATION_RESTORE_MODE "':'Disks'}}," POD "}}}");
}

static void a_fork_inherits_the_pod_and_nothing_that_binds_its_source(UNUSED void **state)
{
	auto_json json_t *sandbox = claimed_sandbox(), *snapshot = NULL, *fork = NULL;
	auto_json json_t *untouched = claimed_sandbox();

	assert_int_equal(fork_snapshot_manifest(sandbox, "kept", "1h", &snapshot, NULL), 0);
	assert_json(json_at(snapshot, "spec"), "{'sandboxName':'box','ttl':'1h'}");
	assert_string_equal(kube_label(snapshot, LABEL_SNAPSHOT_OF), "u");
	assert_int_equal(fork_manifest(snapshot, NULL, NULL, &fork, NULL), 0);
	assert_json(json_at(fork, "metadata"), "{'namespace':'n','generateName':'box-fork-'}");
	assert_json(json_at(fork, "spec"),
		    "{'service':true,'volumeClaimTemplates':[{'metadata':{'name':'v'},"
		    "'spec':{'storageClassName':'c'}}],'podTemplate':{'metadata':{'labels':"
		    "{'app':'a'},'annotations':{'note':'n','" ANNOTATION_RESTORE_FROM
		    "':'kept'}}," POD "}}");
	assert_true(json_equal(sandbox, untouched));
}

static void a_snapshot_without_a_usable_record_says_so(UNUSED void **state)
{
	static const char *const records[] = { "", "[]", "{\"version\":2,\"spec\":{}}",
					       "{\"version\":1}" };
	auto_json json_t *sandbox = claimed_sandbox(), *fork = NULL;
	auto_json json_t *snapshot = parse("{'metadata':{'name':'s','annotations':{}}}");
	struct error err;

	assert_int_equal(fork_manifest(snapshot, NULL, "f", &fork, &err), -ENODATA);
	assert_int_equal(fork_manifest(snapshot, sandbox, "f", &fork, &err), 0);
	for (size_t i = 0; i < ARRAY_SIZE(records); i++) {
		json_object_set_new(json_at(snapshot, "metadata", "annotations"), ANNOTATION_RECIPE,
				    json_string(records[i]));
		assert_int_equal(fork_manifest(snapshot, sandbox, "f", &fork, &err), -EINVAL);
	}
}

static void a_snapshot_keeps_only_what_policies_take_away(UNUSED void **state)
{
	auto_json json_t *snapshot = parse("{'metadata':{'name':'s','annotations':{}}}");
	auto_json json_t *policies =
		parse("[{'spec':{'allow':[1]}},{'spec':{'exclusive':true,'deny':[2]}},"
		      "{'spec':{'exclusive':false,'allow':[3],'deny':[2,4]}}]");
	auto_json json_t *spec = parse("{'exclusive':false,'allow':[5],'deny':[4]}");

	for (size_t i = 0; i < json_array_size(policies); i++) {
		assert_int_equal(
			fork_record_confinement(snapshot, json_array_get(policies, i), NULL), 0);
		assert_int_equal(fork_confine(snapshot, spec, NULL), i > 0);
	}
	assert_json(spec, "{'exclusive':true,'allow':[5],'deny':[4,2]}");
	json_object_set_new(json_at(snapshot, "metadata", "annotations"), ANNOTATION_CONFINEMENT,
			    json_string("{\"version\":2,\"exclusive\":true}"));
	assert_int_equal(fork_confine(snapshot, spec, NULL), -EINVAL);
}

static void a_claim_that_is_named_outright_is_not_shared(UNUSED void **state)
{
	auto_json json_t *snapshot = parse("{'metadata':{'name':'s'}}"), *fork = NULL;
	auto_json json_t *sandbox = parse("{'spec':{'podTemplate':{'spec':{'volumes':"
					  "[{'name':'home','persistentVolumeClaim':{}}]}}}}");
	struct error err;

	assert_int_equal(fork_manifest(snapshot, sandbox, NULL, &fork, &err), -EINVAL);
	assert_says(err.message, "the volume home");
}

static void a_long_name_is_cut_where_it_stays_valid(UNUSED void **state)
{
	auto_json json_t *snapshot = NULL,
			 *sandbox = parse(
				 "{'metadata':{'name':'%047d.long'},'spec':{'podTemplate':{" POD
				 "}}}",
				 0);
	const char *stem;

	assert_int_equal(fork_snapshot_manifest(sandbox, NULL, NULL, &snapshot, NULL), 0);
	stem = json_text(snapshot, "metadata", "generateName");
	assert_string_equal(stem + 46, "0-snap-");
}

static void resuming_lifts_only_a_time_that_has_come(UNUSED void **state)
{
	auto_json json_t *box = parse("{'metadata':{'uid':'u','annotations':{"
				      "'" ANNOTATION_SUSPEND_AT "':'1970-01-01T00:00:01Z'}}}");
	auto_json json_t *early = resumption_patch(box, 999), *late = resumption_patch(box, 1000);

	assert_false(suspension_is_wanted(box, 999));
	assert_true(suspension_is_wanted(box, 1000));
	assert_json(json_at(early, "metadata"), "{'uid':'u','annotations':{}}");
	assert_json(json_at(late, "metadata", "annotations"), "{'" ANNOTATION_SUSPEND_AT "':null}");
}

static void an_outcome_is_never_that_of_an_earlier_spec(UNUSED void **state)
{
	static const struct {
		json_int_t observed;
		const char *status, *reason;
		int outcome;
	} cases[] = { { 1, "True", "DependenciesReady", 0 },
		      { 2, "True", "DependenciesReady", 1 },
		      { 1, "False", "RestoreRefused", 0 },
		      { 2, "False", "RestoreRefused", -EIO },
		      { 2, "False", "DependenciesNotReady", 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *box = parse(
			"{'metadata':{'generation':2},'status':{'conditions':[{'type':'Ready',"
			"'observedGeneration':%lld,'status':'%s','reason':'%s'}]}}",
			cases[i].observed, cases[i].status, cases[i].reason);

		assert_int_equal(start_outcome(box, NULL), cases[i].outcome);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_fork_inherits_the_pod_and_nothing_that_binds_its_source),
		cmocka_unit_test(a_snapshot_without_a_usable_record_says_so),
		cmocka_unit_test(a_snapshot_keeps_only_what_policies_take_away),
		cmocka_unit_test(a_claim_that_is_named_outright_is_not_shared),
		cmocka_unit_test(a_long_name_is_cut_where_it_stays_valid),
		cmocka_unit_test(resuming_lifts_only_a_time_that_has_come),
		cmocka_unit_test(an_outcome_is_never_that_of_an_earlier_spec),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
