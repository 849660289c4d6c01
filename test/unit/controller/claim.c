#include "controller/api/claim.h"

#include "controller/api/claim_cold.h"
#include "controller/api/claim_metadata.h"
#include "controller/api/template.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define DOMAINS "sandbox.users.io, Example.test"
#define MAIN "{'name':'main','env':[{'name':'A','value':'1'}]}"
#define POD "'containers':[" MAIN ",{'name':'side'}],'initContainers':[{'name':'init'}]"
#define ENV_POLICY(policy) ",'envVarsInjectionPolicy':'" policy "'"
#define VOLUME(name, class) "{'metadata':{'name':'" name "'},'spec':{'class':'" class "'}}"
#define VOLUME_POLICY(policy) \
	",'volumeClaimTemplatesPolicy':'" policy "','volumeClaimTemplates':[" VOLUME("a", "t") "]"

static struct obstacle obstacle;

static json_t *claim_with(const char *spec, const char *status)
{
	return cached(claim_trim,
		      parse("{'metadata':{'namespace':'n','name':'c','uid':'u','generation':2},"
			    "'spec':{%s},'status':{%s}}",
			    spec, status),
		      NULL);
}

static json_t *template_with(const char *pod, const char *fields)
{
	return cached(template_trim,
		      parse("{'metadata':{'namespace':'n','name':'t'},'spec':{'podTemplate':{"
			    "'metadata':{'labels':{'app':'t'}},'spec':{%s}}%s}}",
			    pod, fields),
		      NULL);
}

/* What is wrong with one label or annotation, or NULL. */
static const char *verdict(const char *field, const char *key, const char *value)
{
	auto_json json_t *claim =
		json_pack("{s{s{s{ss}}}}", "spec", "additionalPodMetadata", field, key, value);

	if (claim_metadata_check(claim, DOMAINS, &obstacle) == 0)
		return NULL;
	assert_string_equal(obstacle.reason, "InvalidMetadata");
	return obstacle.cause.message;
}

static void labels_need_an_allowed_domain(UNUSED void **state)
{
	static const char *const refused[] = { "app", "users.io/a", "xsandbox.users.io/a",
					       "sandbox.users.io.test/a",
					       "agents.x-k8s.io/claim-uid" };

	assert_null(verdict("labels", "sandbox.users.io/a", "b"));
	assert_null(verdict("labels", "team.example.test/A_b.c-1", ""));
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_says(verdict("labels", refused[i], "b"), "--allowed-label-domains");
}

static void keys_and_values_are_well_formed(UNUSED void **state)
{
	static const char *const keys[] = { "",	   "/a",     "a/",	 "a/b/c", "-a",
					    "a b", "a..b/c", "K8s.io/a", "a./b",  "é" };
	char long_name[65] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		assert_says(verdict("annotations", keys[i], ""), "not a valid key");
	assert_says(verdict("labels", "example.test/a", "b c"), "not a valid value");
	assert_null(verdict("labels", "example.test/a", memset(long_name, 'a', 63)));
	assert_says(verdict("labels", "example.test/a", memset(long_name, 'a', 64)), "valid value");
}

static void annotations_stay_out_of_system_domains(UNUSED void **state)
{
	static const char *const refused[] = { "kubernetes.io/a", "a.b.k8s.io/c",
					       "agents.x-k8s.io/pod-name",
					       "sunaba.dev/restore-from" };

	assert_null(verdict("annotations", "note", "any text at all"));
	assert_null(verdict("annotations", "other.x-k8s.io/a", ""));
	assert_null(verdict("annotations", ANNOTATION_SAFE_TO_EVICT, "false"));
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_says(verdict("annotations", refused[i], ""), "restricted");
}

static void without_its_template_a_member_is_only_marked(UNUSED void **state)
{
	auto_json json_t *plain = claim_with("", ""), *patch = NULL;
	auto_json json_t *asking =
		claim_with("'additionalPodMetadata':{'labels':{'example.test/a':'b'}}", "");
	auto_json json_t *member =
		parse("{'metadata':{'name':'m','labels':{'" LABEL_POOL "':'1'},"
		      "'annotations':{'" ANNOTATION_TEMPLATE_REF "':'t'}},'spec':{'podTemplate':{"
		      "'metadata':{'labels':{'app':'t','" LABEL_POOL "':'1'},"
		      "'annotations':{'" ANNOTATION_SAFE_TO_EVICT "':'true'}}}}}");

	assert_int_equal(claim_metadata_patch(asking, NULL, member, &patch, &obstacle), -EINVAL);
	assert_string_equal(obstacle.reason, "TemplateNotFound");
	assert_int_equal(claim_metadata_patch(plain, NULL, member, &patch, &obstacle), 0);
	assert_json(json_at(patch, "spec", "podTemplate", "metadata"),
		    "{'annotations':null,'labels':{'" LABEL_POOL "':null,'" LABEL_CLAIM_UID
		    "':'u'}}");
}

/* The spec of the cold Sandbox, or NULL and the obstacle. The inputs stay as they were. */
static json_t *cold(const char *pod, const char *fields, const char *spec)
{
	auto_json json_t *template = template_with(pod, fields), *claim = claim_with(spec, "");
	auto_json json_t *before = json_deep_copy(template), *sandbox = NULL;
	int r = claim_cold_sandbox(claim, template, &sandbox, &obstacle);

	assert_true(r == 0 || r == -EINVAL);
	assert_true(json_equal(before, template));
	return json_incref(json_at(sandbox, "spec"));
}

static void assert_refused(json_t *spec, const char *reason, const char *part)
{
	assert_null(spec);
	assert_string_equal(obstacle.reason, reason);
	assert_says(obstacle.cause.message, part);
}

static void env_goes_to_the_named_container_or_the_first(UNUSED void **state)
{
	auto_json json_t *spec = cold(POD, ENV_POLICY("Overrides"),
				      "'env':[{'name':'B','value':'2'},{'name':'A','value':'3'},"
				      "{'name':'A','value':'4','containerName':'init'}]");

	assert_json(json_at(spec, "podTemplate", "spec", "containers"),
		    "[{'name':'main','env':[{'name':'A','value':'3'},{'name':'B','value':'2'}]},"
		    "{'name':'side'}]");
	assert_json(json_at(spec, "podTemplate", "spec", "initContainers"),
		    "[{'name':'init','env':[{'name':'A','value':'4'}]}]");
}

static void env_obeys_the_policy(UNUSED void **state)
{
	static const char *const cases[][4] = {
		{ POD, "", "'env':[{'name':'B'}]", "Disallowed" },
		{ POD, ENV_POLICY("Allowed"), "'env':[{'name':'A'}]", "\"A\" is set already" },
		{ POD, ENV_POLICY("Allowed"), "'env':[{'name':'B'},{'name':'B'}]", "set already" },
		{ POD, ENV_POLICY("Overrides"), "'env':[{'name':'B','containerName':'x'}]",
		  "no container \"x\"" },
		{ "'containers':[{'name':'main','envFrom':[{}]}]", ENV_POLICY("Allowed"),
		  "'env':[{'name':'B'}]", "envFrom" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(cold(cases[i][0], cases[i][1], cases[i][2]),
			       "EnvVarsInjectionRejected", cases[i][3]);
}

static void volumes_obey_the_policy(UNUSED void **state)
{
	static const char *const cases[][3] = {
		{ VOLUME_POLICY("Disallowed"), VOLUME("b", "c"), "Disallowed" },
		{ VOLUME_POLICY("Allowed"), VOLUME("a", "c"), "the template has \"a\"" },
		{ VOLUME_POLICY("Overrides"), VOLUME("", "c"), "[0] needs a metadata.name" },
		{ VOLUME_POLICY("Overrides"), VOLUME("b", "c") "," VOLUME("b", "c"), "twice" },
		{ ",'volumeClaimTemplates':[" VOLUME("", "t") "]", "", "the template's" },
	};
	auto_json json_t *spec = cold(POD, VOLUME_POLICY("Allowed"),
				      "'volumeClaimTemplates':[" VOLUME("b", "c") "]");

	assert_json(json_at(spec, "volumeClaimTemplates"),
		    "[" VOLUME("a", "t") "," VOLUME("b", "c") "]");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_free char *asked = text_format("'volumeClaimTemplates':[%s]", cases[i][1]);

		assert_refused(cold(POD, cases[i][0], asked), "VolumeClaimTemplatesError",
			       cases[i][2]);
	}
}

static void empty_lists_leave_a_claim_warm(UNUSED void **state)
{
	auto_json json_t *claim = claim_with("'env':[],'volumeClaimTemplates':[]", "");

	assert_false(claim_must_start_cold(claim));
}

#define FINISHED                                                      \
	"{'type':'Finished','status':'True','reason':'PodSucceeded'," \
	"'lastTransitionTime':'1970-01-01T00:01:00Z','observedGeneration':2}"

static int64_t expiry(const char *lifecycle, const char *conditions)
{
	auto_free char *spec = text_format("'lifecycle':{%s}", lifecycle);
	auto_free char *status = text_format("'conditions':[%s]", conditions);
	auto_json json_t *claim = claim_with(spec, status);
	int64_t due_ms;

	return claim_expiry(claim, &due_ms) ?: due_ms;
}

static void the_earlier_time_counts(UNUSED void **state)
{
	assert_int_equal(expiry("", FINISHED), INT64_MAX);
	assert_int_equal(expiry("'ttlSecondsAfterFinished':0", ""), INT64_MAX);
	assert_int_equal(expiry("'ttlSecondsAfterFinished':0", FINISHED), 60000);
	assert_int_equal(expiry("'ttlSecondsAfterFinished':9,'shutdownTime':'1970-01-01T00:01:05Z'",
				FINISHED),
			 65000);
	assert_int_equal(expiry("'ttlSecondsAfterFinished':2,'shutdownTime':'1970-01-01T00:01:05Z'",
				FINISHED),
			 62000);
	assert_int_equal(expiry("'shutdownTime':'soon'", ""), -EINVAL);
}

static void finished_outlasts_the_sandbox_only_after_expiry(UNUSED void **state)
{
	auto_json json_t *claim = claim_with("", "'conditions':[" FINISHED ",{'type':'Theirs'}]");
	auto_json json_t *lost = claim_status(&(struct claim_view){ .claim = claim }, 0);
	auto_json json_t *expired =
		claim_status(&(struct claim_view){ .claim = claim, .expired = true }, 0);

	assert_json(lost,
		    "{'conditions':[{'type':'Ready','status':'False','reason':'SandboxMissing',"
		    "'message':'Sandbox does not exist','observedGeneration':2,"
		    "'lastTransitionTime':'1970-01-01T00:00:00Z'},{'type':'Theirs'}]}");
	assert_json(json_array_get(json_at(expired, "conditions"), 0), FINISHED);
}

static void a_sandbox_on_its_way_out_is_not_ready(UNUSED void **state)
{
	auto_json json_t *claim = claim_with("", "");
	auto_json json_t *sandbox =
		parse("{'metadata':{'name':'s','deletionTimestamp':'now'},"
		      "'status':{'conditions':[{'type':'Ready','status':'True'}]}}");
	auto_json json_t *status =
		claim_status(&(struct claim_view){ .claim = claim, .sandbox = sandbox }, 0);

	assert_string_equal(json_text(json_array_get(json_at(status, "conditions"), 0), "status"),
			    "False");
}

static void a_pruned_service_name_is_no_reason_to_write(UNUSED void **state)
{
	auto_json json_t *pruned = claim_with("", "'sandbox':{'name':'s'}");
	auto_json json_t *stale = claim_with("", "'sandbox':{'name':'s','serviceFQDN':'old'}");
	auto_json json_t *status = parse("{'sandbox':{'name':'s','serviceFQDN':'new'}}");

	assert_true(claim_status_is_current(pruned, status));
	assert_false(claim_status_is_current(stale, status));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(labels_need_an_allowed_domain),
		cmocka_unit_test(keys_and_values_are_well_formed),
		cmocka_unit_test(annotations_stay_out_of_system_domains),
		cmocka_unit_test(without_its_template_a_member_is_only_marked),
		cmocka_unit_test(env_goes_to_the_named_container_or_the_first),
		cmocka_unit_test(env_obeys_the_policy),
		cmocka_unit_test(volumes_obey_the_policy),
		cmocka_unit_test(empty_lists_leave_a_claim_warm),
		cmocka_unit_test(the_earlier_time_counts),
		cmocka_unit_test(finished_outlasts_the_sandbox_only_after_expiry),
		cmocka_unit_test(a_sandbox_on_its_way_out_is_not_ready),
		cmocka_unit_test(a_pruned_service_name_is_no_reason_to_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
