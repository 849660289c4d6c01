#include "controller/api/sandbox_life.h"

#include "controller/api/sandbox.h"
#include "controller/api/sandbox_status.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

static const struct settings settings;

static json_t *sandbox(const char *fields, const char *pod_spec)
{
	return cached(sandbox_trim,
		      parse("{'metadata':{'name':'box'},'spec':{%s'podTemplate':{'spec':{%s}}}}",
			    fields, pod_spec),
		      NULL);
}

static json_t *pod_of(const json_t *box, const char *phase, int64_t born_ms)
{
	return json_pack("{s{so s{sO}} s{ss}}", "metadata", "creationTimestamp", kube_time(born_ms),
			 "annotations", ANNOTATION_SPEC_HASH, json_at(box, "spec", "podSpecHash"),
			 "status", "phase", phase);
}

/* Stores the status too, as a pass would. */
static struct sandbox_life look(json_t *box, const json_t *pod, const struct life_terms *terms,
				int64_t now_ms)
{
	struct sandbox_view view = { .sandbox = box, .pod = pod, .n_pods = pod != NULL };
	struct error err;

	assert_int_equal(sandbox_life(box, pod, terms, &settings, now_ms, &view.life, &err), 0);
	json_object_set_new(box, "status", sandbox_status(&view, "", now_ms));
	return view.life;
}

static void a_lifetime_warns_and_then_ends(UNUSED void **state)
{
	const struct life_terms terms = { 60000, 50000, .source = "SandboxProfile/short" };
	auto_json json_t *box = sandbox("'operatingMode':'Suspended',", "");
	struct sandbox_life life = look(box, NULL, &terms, 1000);

	assert_null(kube_condition(box, CONDITION_EXPIRING));
	assert_int_equal(life.next_ms, 50000);
	life = look(box, NULL, &terms, 50000);
	assert_false(life.expired);
	assert_says(life.expiring.message,
		    "SandboxProfile/short sets, ends at 1970-01-01T00:01:00Z");
	assert_int_equal(life.next_ms, 60000);
	life = look(box, NULL, &terms, 60000);
	assert_true(life.expired);
	assert_string_equal(life.expiring.reason, "MaxLifetimeReached");
	assert_int_equal(life.next_ms, 0);
}

static void the_earlier_end_counts(UNUSED void **state)
{
	const struct life_terms terms = { .expires_ms = 60000, .warns_ms = 50000 };
	auto_json json_t *early = sandbox("'shutdownTime':'1970-01-01T00:00:55Z',", "");
	auto_json json_t *late = sandbox("'shutdownTime':'1970-01-01T01:00:00Z',", "");

	assert_null(look(early, NULL, &terms, 51000).expiring.reason);
	assert_true(look(early, NULL, &terms, 55000).expired);
	assert_true(look(late, NULL, &terms, 60000).expired);
}

static void a_suspension_can_be_set_for_a_time(UNUSED void **state)
{
	const struct life_terms terms = { 0 };
	auto_json json_t *box = sandbox("", "");
	struct sandbox_life life;

	json_object_set_new(json_at(box, "metadata"), "annotations",
			    parse("{'" ANNOTATION_SUSPEND_AT "':'1970-01-01T00:00:55Z'}"));
	life = look(box, NULL, &terms, 54999);
	assert_false(life.suspended);
	assert_int_equal(life.next_ms, 55000);
	look(box, NULL, &terms, 55000);
	assert_true(kube_condition_is_true(box, "Suspended"));

	json_object_set_new(json_at(box, "metadata", "annotations"), ANNOTATION_SUSPEND_AT,
			    json_string("soon"));
	assert_int_equal(sandbox_life(box, NULL, &terms, &settings, 0, &life, NULL), -EINVAL);
}

static void how_the_pod_ended_outlasts_expiry(UNUSED void **state)
{
	auto_json json_t *box = sandbox("'shutdownTime':'1970-01-01T00:00:55Z',", "");
	auto_json json_t *pod = pod_of(box, "Succeeded", 0);

	look(box, pod, &(struct life_terms){ 0 }, 1000);
	assert_true(look(box, NULL, &(struct life_terms){ 0 }, 56000).expired);
	assert_string_equal(json_text(kube_condition(box, "Finished"), "reason"), "PodSucceeded");
}

static void failed_pods_are_replaced_ever_more_slowly(UNUSED void **state)
{
	static const int64_t waits_s[] = { 5, 5, 10, 20, 40, 80, 160, 300, 300 };
	const struct life_terms terms = { .replaces_failed = true };
	auto_json json_t *box = sandbox("", ""), *healthy = NULL;
	int64_t now_ms = 1000000;

	for (size_t i = 0; i < ARRAY_SIZE(waits_s); i++) {
		auto_json json_t *pod = pod_of(box, "Failed", now_ms);
		struct sandbox_life life = look(box, pod, &terms, now_ms);

		assert_false(life.replacing);
		assert_null(kube_condition(box, "Finished"));
		assert_int_equal(life.next_ms - now_ms, waits_s[i] * 1000);
		now_ms = life.next_ms;
		assert_true(look(box, pod, &terms, now_ms).replacing);
		look(box, NULL, &terms, now_ms);
	}
	healthy = pod_of(box, "Running", now_ms);
	now_ms = look(box, healthy, &terms, now_ms).next_ms;
	assert_non_null(kube_condition(box, CONDITION_FAILED));
	look(box, healthy, &terms, now_ms);
	assert_null(kube_condition(box, CONDITION_FAILED));
}

static void nothing_else_is_replaced_for_having_ended(UNUSED void **state)
{
	auto_json json_t *box = sandbox("", "");
	auto_json json_t *failed = pod_of(box, "Failed", 0), *done = pod_of(box, "Succeeded", 0);

	assert_false(look(box, failed, &(struct life_terms){ .replaces_outdated = true }, 99000)
			     .replacing);
	assert_non_null(kube_condition(box, "Finished"));
	assert_false(
		look(box, done, &(struct life_terms){ .replaces_failed = true }, 99000).replacing);
}

static void drift_destroys_only_when_asked_and_with_a_successor(UNUSED void **state)
{
	const struct life_terms asked = { .replaces_outdated = true };
	auto_json json_t *before = sandbox("", "'hostname':'a'"),
			 *after = sandbox("", "'hostname':'b'");
	auto_json json_t *refused = sandbox("", "'hostPID':true");
	auto_json json_t *pod = pod_of(before, "Running", 0), *unconfined = json_object();

	assert_null(look(before, pod, &asked, 0).outdated.reason);
	assert_false(
		look(after, pod, &(struct life_terms){ .replaces_failed = true }, 0).replacing);
	assert_true(kube_condition_is_true(after, CONDITION_OUTDATED));
	assert_true(look(after, pod, &asked, 0).replacing);
	assert_false(look(refused, pod, &asked, 0).replacing);
	assert_says(json_text(kube_condition(refused, CONDITION_OUTDATED), "message"), "hostPID");
	assert_string_equal(look(before, unconfined, &asked, 0).outdated.reason, "NotSandboxed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_lifetime_warns_and_then_ends),
		cmocka_unit_test(the_earlier_end_counts),
		cmocka_unit_test(a_suspension_can_be_set_for_a_time),
		cmocka_unit_test(how_the_pod_ended_outlasts_expiry),
		cmocka_unit_test(failed_pods_are_replaced_ever_more_slowly),
		cmocka_unit_test(nothing_else_is_replaced_for_having_ended),
		cmocka_unit_test(drift_destroys_only_when_asked_and_with_a_successor),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
