#include "controller/profile/disk_images.h"
#include "controller/profile/hooks.h"
#include "controller/profile/limits.h"
#include "controller/profile/saving.h"
#include "controller/profile/status.h"
#include "controller/shape.h"
#include "lib/duration.h"
#include "test/unit/controller/fixture.h"

#define BORN_MS 1000000
#define SHAPE "'vm':{'diskMiB':10240},'inbound':{'tcp':[[80,80]],'udp':[]}"

static struct ceilings ceilings;
static json_t *profiles, *pod, *sandbox, *plan;

static int set_up(UNUSED void **state)
{
	ceilings = (struct ceilings){ 0 };
	profiles = json_object();
	pod = parse("{'metadata':{'labels':{'app':'a'}},'spec':{'shape':{" SHAPE "}}}");
	return 0;
}

static int tear_down(UNUSED void **state)
{
	json_decref(profiles);
	json_decref(pod);
	json_decref(take_ptr(&sandbox));
	json_decref(take_ptr(&plan));
	return 0;
}

/* The fields of its spec, of which a later podSelector replaces the one for every pod. */
static json_t *put(const char *name, const char *fields)
{
	json_t *kept = cached(profile_trim,
			      parse("{'metadata':{'name':'%s','generation':1},"
				    "'spec':{'podSelector':{},%s}}",
				    name, fields),
			      json_at(profiles, name));

	json_object_set_new(profiles, name, kept);
	return kept;
}

static struct terms merge(void)
{
	return terms_merge(&ceilings, profiles, (struct subject){ pod, sandbox });
}

static json_t *compile(int64_t born_ms)
{
	struct subject subject = { pod, sandbox };
	struct terms terms = merge();

	json_decref(plan);
	plan = json_copy(json_at(pod, "spec", "shape"));
	assert_int_equal(limits_open_ports(plan, &ceilings, profiles, subject), 0);
	assert_int_equal(saving_plan(plan, &terms, pod), 0);
	assert_int_equal(limits_plan(plan, &terms, subject, born_ms), 0);
	assert_json(json_at(pod, "spec", "shape"), "{" SHAPE "}");
	return plan;
}

static void assert_status(const json_t *profile, const char *reason, const char *part)
{
	auto_json json_t *status = profile_status(&ceilings, profile);
	const json_t *ready = json_array_get(json_at(status, "conditions"), 0);

	assert_string_equal(json_text(ready, "reason"), reason);
	assert_says(json_text(ready, "message"), part);
}

static void durations_survive_a_round_trip(UNUSED void **state)
{
	static const char *const bad[] = { "",	  "5",	 "h",	 "1d",	"1s1m",	      "1h1h",
					   "-1s", "1ms", "1.5h", " 1s", "4294967296s" };
	char text[DURATION_TEXT_SIZE];
	unsigned seed = 1;
	int64_t seconds;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(duration_parse(bad[i], &seconds), -EINVAL);
	assert_int_equal(duration_parse("1h90m0s", &seconds), 0);
	duration_format(text, seconds);
	assert_string_equal(text, "2h30m");
	for (int i = 0; i < 1000; i++) {
		int64_t wanted = rand_r(&seed) >> i % 32;

		duration_format(text, wanted);
		assert_int_equal(duration_parse(text, &seconds), 0);
		assert_int_equal(seconds, wanted);
	}
}

static void a_bad_field_is_named(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "'lifetime':{'max':'0s'}", "spec.lifetime.max: must be a duration" },
		{ "'lifetime':{'warning':5}", "spec.lifetime.warning: must be a duration" },
		{ "'lifetime':'1h'", "spec.lifetime: not an object" },
		{ "'commandTimeout':'87601h'", "spec.commandTimeout: must be a duration" },
		{ "'quotas':{'pids':7}", "spec.quotas.pids: must be from 8" },
		{ "'quotas':{'disk':'64M'}", "spec.quotas.disk: must be from 64Mi" },
		{ "'quotas':{'disk':'2Ti'}", "spec.quotas.disk: must be from 64Mi" },
		{ "'quotas':{'files':1}", "spec.quotas: unknown field" },
		{ "'inbound':{'ports':[{'port':1},{'port':65536}]}",
		  "spec.inbound.ports[1]: port" },
		{ "'inbound':{'ports':[{'port':1,'protocol':'tcp'}]}", "must be TCP or UDP" },
		{ "'replacement':{'onFailure':'yes'}", "spec.replacement.onFailure: must be" },
		{ "'save':{'onSuspend':1}", "spec.save.onSuspend: must be" },
		{ "'save':{'always':true}", "spec.save: unknown field" },
		{ "'sleep':{'after':'0s'}", "spec.sleep.after: must be a duration" },
		{ "'afterRestore':{}", "spec.afterRestore.command: must be" },
		{ "'afterRestore':{'command':[]}", "spec.afterRestore.command: must be" },
		{ "'afterRestore':{'command':['a',1]}", "spec.afterRestore.command: must be" },
		{ "'afterRestore':{'command':['a'],'container':''}",
		  "spec.afterRestore.container" },
		{ "'afterRestore':{'command':['a'],'timeout':5}", "spec.afterRestore.timeout" },
		{ "'diskImages':{'volumes':'home'}", "spec.diskImages.volumes: must be" },
		{ "'podSelector':{'matchExpressions':[{}]}",
		  "spec.podSelector: matchExpressions[0]" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_status(put("p", cases[i][0]), "Invalid", cases[i][1]);
}

static void nothing_selected_leaves_the_plan_alone(UNUSED void **state)
{
	put("p", "'podSelector':{'matchLabels':{'app':'b'}},'quotas':{'pids':9,'disk':'1Gi'},"
		 "'inbound':{'ports':[{'port':1}]}");
	assert_json(compile(BORN_MS), "{" SHAPE "}");
}

static void the_strictest_wins(UNUSED void **state)
{
	ceilings.limits[LIMIT_COMMAND] = 60;
	ceilings.limits[LIMIT_PIDS] = 500;
	put("c", "'lifetime':{'max':'60m','warning':'1m'},'quotas':{'pids':200}");
	put("b", "'lifetime':{'max':'1h'},'quotas':{'disk':'1G'}");
	put("a", "'lifetime':{'max':'2h','warning':'10m'},'commandTimeout':'5m',"
		 "'quotas':{'pids':100,'disk':'4Gi'}");
	compile(BORN_MS);
	assert_json(json_at(plan, "limits", "lifetime"),
		    "{'warns':4000000,'expires':4600000,'deadline':4600000,"
		    "'source':'SandboxProfile/b'}");
	assert_int_equal(json_int(plan, "limits", "commands", "timeoutSeconds"), 60);
	assert_string_equal(json_text(plan, "limits", "commands", "source"), CEILINGS_SOURCE);
	assert_int_equal(json_int(plan, "limits", "pids"), 100);
	assert_int_equal(json_int(plan, "vm", "diskMiB"), 953);
	assert_null(json_at(compile(0), "limits", "lifetime"));
}

static void a_disk_quota_enlarges_nothing(UNUSED void **state)
{
	put("p", "'quotas':{'disk':'1Ti'}");
	assert_json(compile(BORN_MS), "{" SHAPE "}");
}

static void the_warning_fits_in_the_lifetime(UNUSED void **state)
{
	put("p", "'lifetime':{'max':'1h'}");
	assert_int_equal(merge().warning_s, 300);
	put("p", "'lifetime':{'max':'1m'}");
	assert_int_equal(merge().warning_s, 30);
	put("q", "'lifetime':{'warning':'1h'}");
	assert_int_equal(merge().warning_s, 60);
}

static void a_pod_is_selected_by_its_sandboxs_labels_too(UNUSED void **state)
{
	put("p", "'podSelector':{'matchLabels':{'tier':'free'}},'lifetime':{'max':'1s'}");
	assert_null(json_at(compile(BORN_MS), "limits"));
	sandbox = parse("{'spec':{'podTemplate':{'metadata':{'labels':{'tier':'free'}}}}}");
	assert_int_equal(json_int(compile(BORN_MS), "limits", "lifetime", "deadline"),
			 BORN_MS + 11000);
}

static void one_profile_can_forbid_replacement(UNUSED void **state)
{
	put("silent", "'replacement':{}");
	assert_false(merge().replaces_failed || merge().replaces_outdated);
	put("keen", "'replacement':{'onFailure':true,'onTemplateChange':true}");
	assert_true(merge().replaces_failed && merge().replaces_outdated);
	put("wary", "'replacement':{'onTemplateChange':false}");
	assert_true(merge().replaces_failed && !merge().replaces_outdated);
}

static void ports_add_up_under_the_ceiling(UNUSED void **state)
{
	struct ceiling_flags flags = { "", "", "81,3000-3005,65535", 0, 0 };

	assert_int_equal(ceilings_parse(&flags, &ceilings, NULL), 0);
	put("a", "'inbound':{'ports':[{'port':81},{'port':65535,'protocol':'UDP'}]}");
	put("b", "'inbound':{'ports':[{'port':3004,'endPort':3010}]}");
	assert_json(json_at(compile(BORN_MS), "inbound"),
		    "{'tcp':[[80,81],[3004,3005]],'udp':[[65535,65535]]}");
	assert_status(json_at(profiles, "a"), "Accepted", "");
	assert_status(json_at(profiles, "b"), "AboveCeiling", "TCP port 3006 and 4 more closed");

	flags.ports = "";
	assert_int_equal(ceilings_parse(&flags, &ceilings, NULL), 0);
	assert_json(compile(BORN_MS), "{" SHAPE "}");
}

static void a_bad_flag_is_named(UNUSED void **state)
{
	static const struct {
		struct ceiling_flags flags;
		const char *cause;
	} cases[] = {
		{ { "7d", "", "", 0, 0 }, "--max-lifetime: must be a duration" },
		{ { "", "0s", "", 0, 0 }, "--max-command-timeout: must be a duration" },
		{ { "", "", "", 1, 0 }, "--max-pids: must be from 8" },
		{ { "", "", "", 0, 63 }, "--max-disk-mib: must be from 64Mi" },
		{ { "", "", "80,", 0, 0 }, "--profile-ports" },
		{ { "", "", "9-8,80", 0, 0 }, "--profile-ports" },
		{ { "", "", "0-65535", 0, 0 }, "--profile-ports" },
		{ { "", "", "1-65536", 0, 0 }, "--profile-ports" },
	};
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(ceilings_parse(&cases[i].flags, &ceilings, &err), -EINVAL);
		assert_says(err.message, cases[i].cause);
	}
}

static void the_last_valid_version_stays_in_force(UNUSED void **state)
{
	put("p", "'quotas':{'pids':100}");
	put("p", "'quotas':{'pids':'many'}");
	assert_status(put("p", "'quotas':7"), "Invalid", "Generation 1 stays in force");
	assert_json(compile(BORN_MS), "{" SHAPE ",'limits':{'pids':100}}");
}

static void a_profile_that_was_never_valid_refuses_its_pods(UNUSED void **state)
{
	put("keen", "'replacement':{'onTemplateChange':true}");
	put("p", "'podSelector':{'matchLabels':{'app':'b'}},'quotas':7");
	assert_null(json_at(compile(BORN_MS), "refusal"));
	put("p", "'podSelector':{'matchLabels':{'app':'a'}},'quotas':7");
	assert_says(json_text(compile(BORN_MS), "refusal"), "SandboxProfile/p is invalid");
	assert_false(merge().replaces_outdated);
	put("p", "'podSelector':{'matchLabels':{'app':'b'},'matchExpressions':[{}]}");
	assert_says(json_text(compile(BORN_MS), "refusal"), "spec.podSelector");
}

static void probes_are_expanded_and_hooks_are_not(UNUSED void **state)
{
	auto_json json_t *whole = parse(
		"{'spec':{'initContainers':[{'lifecycle':{'preStop':{'exec':{'command':['$$']}}}}],"
		"'containers':[{'env':[{'name':'A','value':'0'},{'name':'A','value':'1'},{'name':'"
		"B'}],"
		"'readinessProbe':{'httpGet':{}},'livenessProbe':{'exec':{'command':"
		"['$(A)$(B)$(C)','$$(A) $A $(A','','$']}}}]}}");

	assert_int_equal(hooks_keep(pod, whole), 0);
	put("p", "'commandTimeout':'1s'");
	assert_json(json_at(compile(BORN_MS), "limits", "commands", "exempt"),
		    "[['$$'],['1$(C)','$(A) $A $(A','','$']]");
}

static void variables_cannot_bloat_a_plan(UNUSED void **state)
{
	auto_json json_t *whole =
		parse("{'spec':{'containers':[{'env':[{'name':'A'}],"
		      "'startupProbe':{'exec':{'command':['true']}},"
		      "'livenessProbe':{'exec':{'command':['$(A)$(A)$(A)']}}}]}}");
	const json_t *container = json_array_get(json_at(whole, "spec", "containers"), 0);

	json_object_set_new(json_array_get(json_at(container, "env"), 0), "value",
			    json_sprintf("%30000s", ""));
	assert_int_equal(hooks_keep(pod, whole), 0);
	assert_json(json_at(pod, "probes"), "{'exec':[{'container':'','command':['true']}]}");
}

static void one_profile_can_forbid_a_save(UNUSED void **state)
{
	put("keen", "'save':{'onSuspend':true,'onEviction':true}");
	assert_true(merge().saves_on_suspend && !merge().saves_before_expiry);
	assert_json(compile(BORN_MS), "{" SHAPE ",'saveOnEviction':true}");
	put("wary", "'save':{'onEviction':false,'beforeExpiry':true}");
	assert_true(merge().saves_on_suspend && merge().saves_before_expiry);
	assert_json(compile(BORN_MS), "{" SHAPE "}");
}

static void the_shortest_idle_time_wins(UNUSED void **state)
{
	put("a", "'sleep':{'after':'1h'}");
	put("b", "'sleep':{'after':'90s'}");
	put("c", "'quotas':{}");
	assert_json(compile(BORN_MS), "{" SHAPE ",'sleep':{'afterSeconds':90}}");
}

static json_t *compile_restored(void)
{
	struct terms terms = merge();

	json_decref(plan);
	plan = parse("{'restore':{}}");
	assert_int_equal(saving_plan(plan, &terms, pod), 0);
	return plan;
}

static void the_first_hook_by_name_runs_after_a_restore(UNUSED void **state)
{
	put("b", "'afterRestore':{'command':['b']}");
	assert_json(compile(BORN_MS), "{" SHAPE "}");
	assert_json(json_at(compile_restored(), "afterRestore"),
		    "{'command':['b'],'timeoutSeconds':30}");
	put("a", "'afterRestore':{'command':['a','$x'],'container':'main','timeout':'2m'}");
	put("c", "'afterRestore':{'command':['c']}");
	assert_json(json_at(compile_restored(), "afterRestore"),
		    "{'command':['a','$x'],'container':'main','timeoutSeconds':120}");
}

static void probes_and_hooks_are_planned_only_where_they_matter(UNUSED void **state)
{
	auto_json json_t *whole = parse(
		"{'spec':{'initContainers':[{'name':'side','ports':[{'name':'web','containerPort':"
		"81}],"
		"'startupProbe':{'tcpSocket':{'port':'web'}},'readinessProbe':{'grpc':{'port':82}},"
		"'livenessProbe':{'httpGet':{'port':'web','path':'up?a=b','scheme':'HTTPS'}}}],"
		"'containers':[{'name':'main','startupProbe':{'exec':{'command':['true']}},"
		"'readinessProbe':{'httpGet':{'port':80,'path':'/'}},"
		"'lifecycle':{'postStart':{'exec':{'command':['in']}},'preStop':{'exec':{'command':"
		"['out']}}}},"
		"{'name':'elsewhere','readinessProbe':{'tcpSocket':{'port':'web'}},"
		"'livenessProbe':{'httpGet':{'port':80,'host':'example.test'}}}]}}");

	assert_int_equal(hooks_keep(pod, whole), 0);
	assert_json(compile(BORN_MS),
		    "{" SHAPE ",'execProbes':[{'container':'main','command':['true']}]}");
	assert_json(json_at(compile_restored(), "probes"),
		    "{'exec':[{'container':'main','command':['true']}],'tcp':[{'port':81}],"
		    "'grpc':[{'port':82}],'http':[{'port':80,'path':'/'}],"
		    "'https':[{'port':81,'path':'/up?a=b'}]}");
	assert_json(json_at(plan, "hooks"),
		    "{'postStart':{'main':['in']},'preStop':{'main':['out']}}");
	put("p", "'sleep':{'after':'1m'}");
	assert_non_null(json_at(compile(BORN_MS), "probes"));
	put("p", "'save':{'onSuspend':true}");
	assert_non_null(json_at(compile(BORN_MS), "hooks"));
}

static void only_named_claims_become_disk_images(UNUSED void **state)
{
	auto_json json_t *spec = parse("{'volumes':[{'name':'home','persistentVolumeClaim':{}},{'"
				       "name':'data','ephemeral':{}},"
				       "{'name':'tmp'}],'containers':[{'name':'main','volumeMounts'"
				       ":[{'name':'home','mountPath':'/h'}]}]}");
	auto_json json_t *shape = shape_of(spec), *before = json_deep_copy(shape);

	plan = json_copy(shape);
	put("a", "'diskImages':{'volumes':['home','tmp','absent']}");
	put("b", "'diskImages':{'volumes':['data']},'podSelector':{'matchLabels':{'app':'b'}}");
	assert_int_equal(disk_images_plan(plan, profiles, NULL, (struct subject){ .pod = pod }), 0);
	assert_json(json_at(plan, "volumes"),
		    "{'home':{'kind':'image'},'data':{'kind':'shared'},'tmp':{'kind':'disk'}}");
	assert_true(json_flag(plan, "vm", "shares"));

	put("b", "'diskImages':{'volumes':['data']}");
	assert_int_equal(disk_images_plan(plan, profiles, NULL, (struct subject){ .pod = pod }), 0);
	assert_string_equal(json_text(plan, "volumes", "data", "kind"), "image");
	assert_null(json_at(plan, "vm", "shares"));
	assert_json(json_at(plan, "sharedMounts"), "{'main':[{'path':'/h','volume':'home'}]}");
	assert_true(json_equal(shape, before));
}

static void an_image_has_its_claims_size(UNUSED void **state)
{
	auto_json json_t *whole = parse(
		"{'spec':{'volumes':[{'name':'a','persistentVolumeClaim':{'claimName':'a-box'}},"
		"{'name':'b','ephemeral':{}},"
		"{'name':'c','persistentVolumeClaim':{'claimName':'other','readOnly':true}}]}}");
	auto_json json_t *box = parse("{'metadata':{'name':'box'}}");
	auto_json json_t *claims = parse("{'a-box':{},'box-b':{'bytes':2},'other':{'bytes':3}}");
	auto_json json_t *growing = parse(
		"{'metadata':{'name':'a-box'},'spec':{'resources':{'requests':{'storage':'2Ki'}}},"
		"'status':{'capacity':{'storage':'1Ki'}}}");

	assert_int_equal(disk_images_keep_size(json_at(claims, "a-box"), growing), 0);
	assert_int_equal(disk_images_keep_claims(box, whole), 0);
	assert_null(json_at(box, "claims", "a"));
	plan = shape_of(json_at(whole, "spec"));
	assert_false(disk_images_use(plan, box, growing));
	put("p", "'diskImages':{'volumes':['a','b','c']}");
	assert_int_equal(disk_images_plan(plan, profiles, claims, (struct subject){ .pod = box }),
			 0);
	assert_json(json_at(plan, "volumes"),
		    "{'a':{'kind':'image','sizeBytes':1024},'b':{'kind':'image','sizeBytes':2},"
		    "'c':{'kind':'image','sizeBytes':3,'readOnly':true}}");
	assert_true(disk_images_use(plan, box, growing));

	json_object_set_new(json_at(growing, "status", "capacity"), "storage", json_string("16Ti"));
	assert_int_equal(disk_images_keep_size(json_at(claims, "a-box"), growing), 0);
	assert_int_equal(json_int(claims, "a-box", "bytes"), 16LL << 40);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(durations_survive_a_round_trip),
		TEST(a_bad_field_is_named),
		TEST(nothing_selected_leaves_the_plan_alone),
		TEST(the_strictest_wins),
		TEST(a_disk_quota_enlarges_nothing),
		TEST(the_warning_fits_in_the_lifetime),
		TEST(a_pod_is_selected_by_its_sandboxs_labels_too),
		TEST(one_profile_can_forbid_replacement),
		TEST(ports_add_up_under_the_ceiling),
		TEST(a_bad_flag_is_named),
		TEST(the_last_valid_version_stays_in_force),
		TEST(a_profile_that_was_never_valid_refuses_its_pods),
		TEST(probes_are_expanded_and_hooks_are_not),
		TEST(variables_cannot_bloat_a_plan),
		TEST(one_profile_can_forbid_a_save),
		TEST(the_shortest_idle_time_wins),
		TEST(the_first_hook_by_name_runs_after_a_restore),
		TEST(probes_and_hooks_are_planned_only_where_they_matter),
		TEST(only_named_claims_become_disk_images),
		TEST(an_image_has_its_claims_size),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
