#include "controller/api/sandbox.h"

#include "controller/api/sandbox_metadata.h"
#include "controller/api/sandbox_objects.h"
#include "controller/api/sandbox_status.h"
#include "controller/api/volume_claims.h"
#include "controller/pod.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define READY "'phase':'Running','conditions':[{'type':'Ready','status':'True'}]"

#define OWNER(api, kind)                                           \
	"'ownerReferences':[{'apiVersion':'" api "','kind':'" kind \
	"','name':'o','controller':true}]"
#define IN_POOL OWNER(EXTENSIONS_API, "SandboxWarmPool")

#define CLASSES(list) (&(struct settings){ .other_runtime_classes = (list) })

static json_t *sandbox(const char *metadata, const char *pod_spec)
{
	return cached(
		sandbox_trim,
		parse("{'metadata':{'namespace':'n','name':'my-sandbox','uid':'u','generation':3},"
		      "'spec':{'podTemplate':{'metadata':{%s},'spec':{%s}}}}",
		      metadata, pod_spec),
		NULL);
}

static json_t *pod_with(const char *status)
{
	return cached(
		pod_trim,
		parse("{'metadata':{" OWNER(SANDBOX_API, "Sandbox") ",'creationTimestamp':'1970-01-"
								    "01T00:01:40Z'},'status':{%s}}",
		      status),
		NULL);
}

static void the_template_cannot_forge_our_labels(UNUSED void **state)
{
	auto_json json_t *box = sandbox(
		"'labels':{'z':'1','a':'2','sunaba.dev/sandbox-uid':'x',"
		"'agents.x-k8s.io/warm-pool-sandbox':'x','extensions.agents.x-k8s.io/any':'x'},"
		"'annotations':{'sunaba.dev/pod-spec-hash':'x','agents.x-k8s.io/"
		"propagated-labels':'x'}",
		"");
	auto_json json_t *pod = NULL, *patch = NULL;
	struct error err;

	assert_int_equal(sandbox_pod(box, CLASSES(""), &pod, &err), 0);
	assert_json(json_at(pod, "metadata", "labels"),
		    "{'z':'1','a':'2','sunaba.dev/sandbox-uid':'u','agents.x-k8s.io/"
		    "sandbox-name-hash':'374de8f5'}");
	assert_json(json_at(pod, "metadata", "annotations"),
		    "{'agents.x-k8s.io/propagated-labels':'a,z','sunaba.dev/"
		    "pod-spec-hash':'44136fa355b3678a'}");
	patch = sandbox_pod_patch(box, pod);
	assert_json(patch, "{}");
}

static void another_class_must_be_listed(UNUSED void **state)
{
	auto_json json_t *box =
		sandbox("", "'runtimeClassName':'kata','automountServiceAccountToken':true");
	auto_json json_t *blank = sandbox("", "'runtimeClassName':''");
	auto_json json_t *pod = NULL, *defaulted = NULL;
	struct error err;

	assert_true(sandbox_pod(box, CLASSES("kata-qemu,ka"), &pod, &err) < 0);
	assert_says(err.message, "spec.podTemplate.spec.runtimeClassName");
	assert_int_equal(sandbox_pod(box, CLASSES("gvisor, kata"), &pod, &err), 0);
	assert_true(json_flag(pod, "spec", "automountServiceAccountToken"));
	assert_int_equal(sandbox_pod(blank, CLASSES(""), &defaulted, &err), 0);
	assert_json(json_at(defaulted, "spec"),
		    "{'runtimeClassName':'kata-sunaba','automountServiceAccountToken':false}");
}

static void service_ports_are_sorted_and_unique(UNUSED void **state)
{
	auto_json json_t *box = sandbox(
		"",
		"'containers':[{'ports':[{'containerPort':9,'name':'web'},{'containerPort':9}]}],"
		"'initContainers':[{'ports':[{'containerPort':1}]},{'restartPolicy':'Always',"
		"'ports':[{'containerPort':2,'protocol':'UDP','name':'web'}]}]");
	auto_json json_t *service = sandbox_service(box);

	assert_json(json_at(service, "spec", "ports"),
		    "[{'name':'p-2-udp','protocol':'UDP','port':2,'targetPort':2},"
		    "{'name':'web','protocol':'TCP','port':9,'targetPort':9}]");
}

static void ready_has_upstreams_words(UNUSED void **state)
{
	static const struct {
		const char *pod_status;
		bool service, suspended, expired;
		const char *reason, *message;
	} cases[] = {
		{ NULL, false, false, false, "DependenciesNotReady", "Pod does not exist" },
		{ "'phase':'Pending'", false, false, false, "DependenciesNotReady",
		  "Pod exists with phase: Pending" },
		{ "'phase':'Running'", false, false, false, "DependenciesNotReady",
		  "Pod is Running but not Ready" },
		{ READY, false, false, false, "DependenciesNotReady",
		  "Pod is Ready but has no podIPs yet" },
		{ READY ",'podIPs':[{'ip':'192.0.2.1'}]", true, false, false, "DependenciesReady",
		  "Pod is Ready; Service Exists" },
		{ "'phase':'Succeeded'", false, false, false, "PodSucceeded",
		  "Pod completed successfully" },
		{ READY, false, true, false, "SandboxSuspended", "Sandbox is suspending" },
		{ NULL, false, true, false, "SandboxSuspended", "Sandbox is suspended" },
		{ READY, true, true, true, "SandboxExpired", "Sandbox has expired" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *box = sandbox("", ""), *later = NULL;
		auto_json json_t *pod = cases[i].pod_status ? pod_with(cases[i].pod_status) : NULL;
		const struct sandbox_view view = { .sandbox = box,
						   .pod = pod,
						   .service = cases[i].service ? box : NULL,
						   .life = { .suspended = cases[i].suspended,
							     .expired = cases[i].expired } };
		const json_t *ready;

		json_object_set_new(box, "status", sandbox_status(&view, "cluster.local", 0));
		ready = kube_condition(box, "Ready");
		assert_string_equal(json_text(ready, "reason"), cases[i].reason);
		assert_string_equal(json_text(ready, "message"), cases[i].message);
		assert_int_equal(kube_condition_is_true(box, "Ready"),
				 text_equal(cases[i].reason, "DependenciesReady"));
		assert_int_equal(json_int(ready, "observedGeneration"), 3);

		later = sandbox_status(&view, "cluster.local", 60000);
		assert_true(json_equal(later, json_at(box, "status")));
	}
}

static void only_a_pool_or_claim_passes_its_labels_on(UNUSED void **state)
{
	static const struct {
		const char *owner, *pool, *template;
	} cases[] = {
		{ IN_POOL, "p", "t" },
		{ OWNER(EXTENSIONS_API, "SandboxClaim"), "", "t" },
		{ OWNER("apps/v1", "SandboxWarmPool"), "", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *box = parse("{'metadata':{%s,'labels':{'" LABEL_POOL
					      "':'p','" LABEL_TEMPLATE_REF_HASH
					      "':'t','" LABEL_CREATED_BY "':'me'}}}",
					      cases[i].owner);
		auto_json json_t *metadata = sandbox_pod_metadata(box);

		assert_string_equal(json_text(metadata, "labels", LABEL_POOL) ?: "", cases[i].pool);
		assert_string_equal(json_text(metadata, "labels", LABEL_TEMPLATE_REF_HASH) ?: "",
				    cases[i].template);
		assert_string_equal(json_text(metadata, "labels", LABEL_CREATED_BY), "unknown");
	}
}

static void a_patch_removes_only_what_we_set(UNUSED void **state)
{
	auto_json json_t *box = sandbox("'labels':{'a':'1'}", "");
	auto_json json_t *pod =
		cached(pod_trim,
		       parse("{'metadata':{'labels':{'a':'1','b':'1','theirs':'1','" LABEL_POOL
			     "':'p','" LABEL_NAME_HASH "':'374de8f5'},"
			     "'annotations':{'note':'1','theirs':'1','" ANNOTATION_LABELS
			     "':'a,b','" ANNOTATION_ANNOTATIONS "':'note'}}}"),
		       NULL);
	auto_json json_t *patch = sandbox_pod_patch(box, pod);

	assert_json(json_at(patch, "metadata", "labels"),
		    "{'b':null,'" LABEL_POOL "':null,'" LABEL_SANDBOX_UID "':'u'}");
	assert_json(json_at(patch, "metadata", "annotations"),
		    "{'note':null,'" ANNOTATION_LABELS "':'a','" ANNOTATION_ANNOTATIONS "':null}");
}

static void adoption_takes_consent(UNUSED void **state)
{
	static const struct {
		const char *metadata;
		bool may;
	} cases[] = {
		{ "", false },
		{ "'labels':{'" LABEL_ADOPTABLE "':'true'}", true },
		{ "'labels':{'" LABEL_ADOPTABLE "':'false'}", false },
		{ "'labels':{'" LABEL_ADOPTABLE "':'true'}," OWNER("apps/v1", "ReplicaSet"),
		  false },
		{ "'labels':{'" LABEL_NAME_HASH "':'374de8f5','" LABEL_SANDBOX_UID "':'earlier'}",
		  true },
		{ "'labels':{'" LABEL_NAME_HASH "':'374de8f5','" LABEL_SANDBOX_UID "':'u'}",
		  false },
		{ "'labels':{'" LABEL_NAME_HASH "':'00000000'}", false },
	};
	auto_json json_t *box = sandbox("", "");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *whole = parse("{'metadata':{%s}}", cases[i].metadata);
		auto_json json_t *claim = json_object();

		assert_int_equal(volume_claims_trim(claim, whole, NULL), 0);
		assert_int_equal(sandbox_may_adopt(box, claim), cases[i].may);
	}
}

static void claims_become_volumes(UNUSED void **state)
{
	auto_json json_t *box = sandbox("", "'volumes':[{'name':'b','nfs':{}},{'name':'c'}]");
	auto_json json_t *pod = NULL;
	json_t *templates = parse("[{'metadata':{'name':'a'}},{'metadata':{'name':'b'}}]");
	struct error err;

	json_object_set_new(json_at(box, "spec"), "volumeClaimTemplates", templates);
	assert_int_equal(sandbox_pod(box, CLASSES(""), &pod, &err), 0);
	assert_json(
		json_at(pod, "spec", "volumes"),
		"[{'name':'b','persistentVolumeClaim':{'claimName':'b-my-sandbox'}},{'name':'c'},"
		"{'name':'a','persistentVolumeClaim':{'claimName':'a-my-sandbox'}}]");

	json_array_append_new(templates, parse("{'metadata':{'name':'a'}}"));
	assert_true(volume_claims_check(box, &err) < 0);
	assert_says(err.message, "volumeClaimTemplates[2].metadata.name is that of an earlier");
	json_array_set_new(templates, 2, parse("{'metadata':{'name':'%0243d'}}", 0));
	assert_true(volume_claims_check(box, &err) < 0);
	assert_says(err.message, "too long");
}

static void port_names_never_collide(UNUSED void **state)
{
	auto_json json_t *box = sandbox(
		"", "'containers':[{'ports':[{'containerPort':1},{'containerPort':3},"
		    "{'containerPort':2,'name':'p-1-tcp'},{'containerPort':3,'name':'late'}]}]");
	auto_json json_t *service = sandbox_service(box);

	assert_json(json_at(service, "spec", "ports"),
		    "[{'name':'p-1-tcp-2','protocol':'TCP','port':1,'targetPort':1},"
		    "{'name':'p-1-tcp','protocol':'TCP','port':2,'targetPort':2},"
		    "{'name':'late','protocol':'TCP','port':3,'targetPort':3}]");
}

static void the_spec_hash_follows_the_meaning(UNUSED void **state)
{
	static const struct {
		const char *first, *second;
		bool same;
	} cases[] = {
		{ "'a':1,'b':2", "'b':2,'a':1", true },
		{ "", "'resources':{'limits':{}},'env':[],'workingDir':'','tty':false,'x':null",
		  true },
		{ "'limits':{'cpu':2,'memory':'1024Mi'}", "'limits':{'cpu':'2000m','memory':'1Gi'}",
		  true },
		{ "'limits':{'memory':'8Gi'}", "'limits':{'memory':'9Gi'}", false },
		{ "'limits':{'cpu':'100m'}", "'limits':{'cpu':'200m'}", false },
		{ "'ports':[{}]", "'ports':[{'protocol':'TCP'}]", true },
		{ "'ports':[{}]", "'ports':[{'protocol':'UDP'}]", false },
		{ "", "'runAsUser':0", false },
		{ "", "'allowPrivilegeEscalation':false", false },
		{ "'args':['a']", "'args':['a','']", false },
		{ "'image':'a'", "'image':'b'", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *first = parse("{'containers':[{%s}]}", cases[i].first);
		auto_json json_t *second = parse("{'containers':[{%s}]}", cases[i].second);
		char hashes[2][SPEC_HASH_SIZE];

		assert_int_equal(sandbox_spec_hash(first, hashes[0]), 0);
		assert_int_equal(sandbox_spec_hash(second, hashes[1]), 0);
		assert_int_equal(text_equal(hashes[0], hashes[1]), cases[i].same);
	}
}

/* Were it to change, every pod would be outdated after an upgrade. */
static void the_spec_hash_is_for_ever(UNUSED void **state)
{
	auto_json json_t *box = sandbox(
		"",
		"'containers':[{'resources':{'limits':{'memory':'1Mi','cpu':0.5}},'image':'a'}]");

	assert_string_equal(json_text(box, "spec", "podSpecHash"), "61b4eb39c566418b");
}

static int64_t patience(const json_t *box, const char *pod_status, int64_t now_ms)
{
	auto_json json_t *pod = pod_with(pod_status);
	const struct sandbox_view view = { .sandbox = box, .pod = pod, .n_pods = 1 };
	auto_json json_t *status = sandbox_status(&view, "", now_ms);

	return sandbox_status_patience_ms(&view, status, now_ms);
}

static void only_the_steps_of_a_good_start_are_held_back(UNUSED void **state)
{
	auto_json json_t *member = parse("{'metadata':{" IN_POOL "}}"), *box = sandbox("", "");
	auto_json json_t *pod = pod_with("");
	const struct sandbox_view view = { .sandbox = box, .pod = pod, .n_pods = 1 };

	assert_int_equal(patience(member, "", 101000), 2000);
	assert_int_equal(patience(member, "", 103000), 0);
	assert_int_equal(patience(member, "", 50000), 0);
	assert_int_equal(patience(member, READY ",'podIPs':[{'ip':'192.0.2.1'}]", 101000), 0);
	assert_int_equal(patience(member, "'phase':'Failed'", 101000), 0);
	assert_int_equal(
		patience(member, "'conditions':[{'type':'PodScheduled','status':'False'}]", 101000),
		0);

	assert_int_equal(patience(box, "", 101000), 0);
	json_object_set_new(box, "status", sandbox_status(&view, "", 0));
	assert_int_equal(patience(box, "'phase':'Running'", 101000), 2000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_template_cannot_forge_our_labels),
		cmocka_unit_test(another_class_must_be_listed),
		cmocka_unit_test(service_ports_are_sorted_and_unique),
		cmocka_unit_test(ready_has_upstreams_words),
		cmocka_unit_test(only_a_pool_or_claim_passes_its_labels_on),
		cmocka_unit_test(a_patch_removes_only_what_we_set),
		cmocka_unit_test(adoption_takes_consent),
		cmocka_unit_test(claims_become_volumes),
		cmocka_unit_test(port_names_never_collide),
		cmocka_unit_test(the_spec_hash_follows_the_meaning),
		cmocka_unit_test(the_spec_hash_is_for_ever),
		cmocka_unit_test(only_the_steps_of_a_good_start_are_held_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
