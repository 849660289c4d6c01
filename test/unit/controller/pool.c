#include "controller/api/pool_member.h"
#include "controller/api/sandbox.h"
#include "controller/api/template.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define GRACE_MS 300000
/* Members are created at 0 by this clock. */
#define EPOCH_MS 1893456000000
#define MINUTE(n) "'2030-01-01T00:" n ":00Z'"
#define CONDITION(type, status, reason, minute)                      \
	"{'type':'" type "','status':'" status "','reason':'" reason \
	"','lastTransitionTime':" MINUTE(minute) "}"
#define READY CONDITION("Ready", "True", "DependenciesReady", "00")
#define UNREADY(minute) CONDITION("Ready", "False", "DependenciesNotReady", minute)
#define UNSCHEDULED(reason) UNREADY("00") "," CONDITION("PodScheduled", "False", reason, "00")
#define POD(container) "'podTemplate':{'spec':{'containers':[{'name':'c'," container "}]}}"
#define IMAGE(name) POD("'image':'" name "'")
#define VOLUME(metadata, class)                           \
	",'volumeClaimTemplates':[{'metadata':{" metadata \
	"},'spec':{'storageClassName':'" class "'}}]"

static const struct settings settings = { .pool_grace_seconds = GRACE_MS / 1000 };

static json_t *template_named(const char *name, const char *spec)
{
	return cached(template_trim,
		      parse("{'metadata':{'namespace':'n','name':'%s'},'spec':{%s}}", name, spec),
		      NULL);
}

static json_t *pool_with(const char *strategy)
{
	return parse("{'metadata':{'name':'p'},'spec':{'updateStrategy':{'type':'%s'}}}", strategy);
}

/* A member as the API server would return it. */
static json_t *whole_member(const char *spec, const char *conditions)
{
	auto_json json_t *template = template_named("t", spec), *pool = pool_with("");
	json_t *whole = member_sandbox(pool, template, "p-bcdfg", json_array());

	json_object_update_new(json_at(whole, "metadata"),
			       parse("{'generation':1,'creationTimestamp':" MINUTE("00") "}"));
	json_object_set_new(whole, "status", parse("{'conditions':[%s]}", conditions));
	return whole;
}

static json_t *member_of(const char *spec, const char *conditions)
{
	return cached(sandbox_trim, whole_member(spec, conditions), NULL);
}

static void outdating(UNUSED void **state)
{
	static const struct {
		const char *before, *after;
		bool outdates;
	} cases[] = {
		{ IMAGE("a"), IMAGE("a"), false },
		{ IMAGE("a"), IMAGE("b"), true },
		{ IMAGE("a"), IMAGE("a") ",'service':true", true },
		{ IMAGE("a"), IMAGE("a") ",'networkPolicyManagement':'Unmanaged'", false },
		{ IMAGE("a"), POD("'image':'a','resources':{}"), false },
		{ IMAGE("a"),
		  "'podTemplate':{'metadata':{'labels':{'a':'b'}},"
		  "'spec':{'containers':[{'name':'c','image':'a'}]}}",
		  false },
		{ IMAGE("a"), IMAGE("a") VOLUME("'name':'v'", "s"), true },
		{ IMAGE("a") VOLUME("'name':'v'", "s"), IMAGE("a") VOLUME("'name':'w'", "s"),
		  true },
		{ IMAGE("a") VOLUME("'name':'v'", "s"), IMAGE("a") VOLUME("'name':'v'", "z"),
		  true },
		{ IMAGE("a") VOLUME("'name':'v'", "s"),
		  IMAGE("a") VOLUME("'name':'v','labels':{'a':'b'}", "s"), false },
		{ "'podTemplate':{'spec':{'dnsPolicy':'None',"
		  "'dnsConfig':{'nameservers':['8.8.8.8','1.1.1.1']}}}",
		  "'podTemplate':{'spec':{}}", false },
		{ "'podTemplate':{'spec':{'dnsPolicy':'None','dnsConfig':{'nameservers':['9.9.9.9']"
		  "}}}",
		  "'podTemplate':{'spec':{}}", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *member = member_of(cases[i].before, "");
		auto_json json_t *edited = template_named("t", cases[i].after);
		auto_json json_t *twin = template_named("twin", cases[i].before);

		if (template_outdates(edited, member) != cases[i].outdates)
			fail_msg("case %zu", i);
		assert_true(template_outdates(twin, member));
	}
}

static void a_webhook_outdates_nothing(UNUSED void **state)
{
	auto_json json_t *template = template_named("t", IMAGE("a")), *member = NULL;
	json_t *whole = whole_member(IMAGE("a"), "");

	json_object_set_new(json_at(whole, "spec", "podTemplate", "spec"), "priority",
			    json_integer(1));
	member = cached(sandbox_trim, whole, NULL);
	assert_false(template_outdates(template, member));
}

static void the_template_has_the_last_word(UNUSED void **state)
{
	auto_json json_t *member =
		whole_member("'podTemplate':{'metadata':{'annotations':{'" ANNOTATION_SAFE_TO_EVICT
			     "':'false'}},"
			     "'spec':{'automountServiceAccountToken':true}}",
			     "");
	const json_t *pod = json_at(member, "spec", "podTemplate");

	assert_string_equal(kube_annotation(pod, ANNOTATION_SAFE_TO_EVICT), "false");
	assert_json(json_at(pod, "spec"), "{'automountServiceAccountToken':true}");
}

static void standings(UNUSED void **state)
{
	static const struct {
		const char *conditions;
		int minute;
		enum standing fresh, outdated;
		int due_minute;
	} cases[] = {
		{ READY, 59, STANDING_READY, STANDING_READY, 0 },
		{ "", 4, STANDING_STARTING, STANDING_STARTING, 5 },
		{ "", 5, STANDING_UNWANTED, STANDING_UNWANTED, 0 },
		{ UNREADY("20"), 24, STANDING_STARTING, STANDING_STARTING, 25 },
		{ UNREADY("20"), 25, STANDING_UNWANTED, STANDING_UNWANTED, 0 },
		{ UNSCHEDULED("Unschedulable"), 4, STANDING_STARTING, STANDING_STARTING, 5 },
		{ UNSCHEDULED("Unschedulable"), 59, STANDING_HELD, STANDING_UNWANTED, 0 },
		{ UNSCHEDULED("SchedulingGated"), 59, STANDING_HELD, STANDING_UNWANTED, 0 },
		{ UNREADY("00") "," CONDITION("PodScheduled", "True", "PodScheduled", "30"), 31,
		  STANDING_STARTING, STANDING_STARTING, 35 },
		{ CONDITION("Ready", "False", "ReconcilerError", "00"), 59, STANDING_BLOCKED,
		  STANDING_UNWANTED, 0 },
		{ CONDITION("Finished", "True", "PodFailed", "01"), 2, STANDING_SPOILT,
		  STANDING_UNWANTED, 5 },
		{ UNREADY("30") "," CONDITION("Finished", "True", "PodFailed", "30"), 30,
		  STANDING_UNWANTED, STANDING_UNWANTED, 0 },
	};
	auto_json json_t *lazy = pool_with("OnReplenish"), *eager = pool_with("Recreate");
	auto_json json_t *same = template_named("t", IMAGE("a"));
	auto_json json_t *edited = template_named("t", IMAGE("b"));

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *sandbox = member_of(IMAGE("a"), cases[i].conditions);
		struct member_view view = { &settings, lazy, sandbox, same, NULL };
		int64_t now_ms = EPOCH_MS + cases[i].minute * 60000L;
		struct verdict verdict = member_judge(&view, now_ms);

		assert_int_equal(verdict.standing, cases[i].fresh);
		assert_int_equal(verdict.due_ms, cases[i].due_minute
							 ? EPOCH_MS + cases[i].due_minute * 60000L
							 : NEVER);
		view.template = edited;
		assert_int_equal(member_judge(&view, now_ms).standing, cases[i].outdated);
		view.pool = eager;
		assert_int_equal(member_judge(&view, now_ms).standing, STANDING_UNWANTED);
		assert_false(member_is_fit(&view));
		view.template = NULL;
		assert_int_equal(member_judge(&view, now_ms).standing, cases[i].fresh);
	}
}

static void only_the_unused_are_fit(UNUSED void **state)
{
	static const struct {
		const char *metadata, *pod;
		bool fit;
	} cases[] = {
		{ "", "'spec':{'runtimeClassName':'kata-sunaba'}", true },
		{ "'generation':2", NULL, false },
		{ "'labels':{'" LABEL_CLAIM_UID "':'u'}", NULL, false },
		{ "'deletionTimestamp':" MINUTE("01"), NULL, false },
		{ "", "'spec':{'runtimeClassName':'kata-sunaba'},'status':{'phase':'Failed'}",
		  false },
		{ "", "'spec':{}", false },
	};
	auto_json json_t *pool = pool_with("OnReplenish");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *pod = cases[i].pod ? parse("{%s}", cases[i].pod) : NULL;
		auto_json json_t *sandbox = NULL;
		json_t *whole = whole_member(IMAGE("a"), READY);
		struct member_view view = { &settings, pool, NULL, NULL, pod };

		json_object_update_new(json_at(whole, "metadata"),
				       parse("{%s}", cases[i].metadata));
		sandbox = cached(sandbox_trim, whole, NULL);
		view.sandbox = sandbox;
		assert_int_equal(member_is_fit(&view), cases[i].fit);
		assert_int_equal(member_judge(&view, EPOCH_MS).standing == STANDING_READY,
				 cases[i].fit);
	}
}

static void names(UNUSED void **state)
{
	char name[MEMBER_NAME_SIZE], long_name[254] = { 0 };

	member_name(name, "p", 28);
	assert_string_equal(name, "p-ccbbb");
	memset(long_name, 'a', sizeof(long_name) - 1);
	member_name(name, long_name, 0);
	assert_string_equal(name + 56, "aabbbbb");
}

static void put(struct roster *roster, const char *prefix, int count, enum standing standing)
{
	char name[32];

	for (int i = 0; i < count; i++) {
		text_print(name, sizeof(name), "%s%d", prefix, i);
		assert_non_null(roster_put(roster, name, standing));
	}
}

static void the_least_useful_go_first(UNUSED void **state)
{
	static const char *const order[] = { "unwanted0", "spoilt0",   "held0",
					     "starting1", "starting0", "ready1" };
	struct roster roster = { 0 };

	put(&roster, "held", 1, STANDING_HELD);
	put(&roster, "starting", 2, STANDING_STARTING);
	put(&roster, "spoilt", 1, STANDING_SPOILT);
	put(&roster, "unwanted", 1, STANDING_UNWANTED);
	put(&roster, "ready", 2, STANDING_READY);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		struct member *member = roster_next_to_go(&roster, 1);

		assert_string_equal(member->name, order[i]);
		roster_move(&roster, member, STANDING_DISMISSED);
	}
	assert_null(roster_next_to_go(&roster, 1));
	put(&roster, "dismissed", 10, STANDING_DISMISSED);
	assert_null(roster_next_to_go(&roster, 0));
	roster_done(&roster);
}

static void room(UNUSED void **state)
{
	struct roster roster = { 0 };

	put(&roster, "ready", 1, STANDING_READY);
	put(&roster, "leaving", 1, STANDING_LEAVING);
	put(&roster, "new", 1, STANDING_ORDERED);
	assert_int_equal(roster_replicas(&roster), 1);
	assert_false(roster_has_room(&roster, 3, 100));
	roster_remove(&roster, roster_find(&roster, "leaving0"));
	assert_true(roster_has_room(&roster, 3, 100));

	put(&roster, "new", 16, STANDING_ORDERED);
	assert_false(roster_has_room(&roster, 1000, 100));
	put(&roster, "new", 16, STANDING_BLOCKED);
	assert_false(roster_has_room(&roster, 1000, 100));
	put(&roster, "new", 16, STANDING_STARTING);
	assert_true(roster_has_room(&roster, 1000, 17));
	assert_false(roster_has_room(&roster, 1000, 16));
	roster_done(&roster);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(outdating),
		cmocka_unit_test(a_webhook_outdates_nothing),
		cmocka_unit_test(the_template_has_the_last_word),
		cmocka_unit_test(standings),
		cmocka_unit_test(only_the_unused_are_fit),
		cmocka_unit_test(names),
		cmocka_unit_test(the_least_useful_go_first),
		cmocka_unit_test(room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
