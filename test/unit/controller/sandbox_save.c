#include "controller/api/sandbox_save.h"

#include "controller/snapshot/snapshot.h"

static json_t *saved;
static struct life_terms terms_now;

/* NOLINTBEGIN(bugprone-suspicious-include): to choose the time, with no API server */
#define kube_cache_in(cache, namespace) ((void)(cache), saved)
#define snapshots_of(controller, namespace, sandbox) json_incref(saved)
#define profile_life_terms(controller, sandbox) ((void)(controller), terms_now)
#include "controller/api/sandbox_save.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include "test/unit/controller/fixture.h"

#define RUNNING "'spec':{'runtimeClassName':'kata-sunaba'},'status':{'phase':'Running'}"
#define EXPIRY_MS 1000000

static const struct controller controller;

static json_t *save_with(int attempt, const char *status)
{
	return parse("{'spec':{'save':{'sandboxUID':'s','podUID':'p','attempt':%d}},'status':{%s}}",
		     attempt, status);
}

static bool holds_expired_pod(const char *status, int64_t now_ms)
{
	auto_json json_t *sandbox = parse("{'metadata':{'uid':'s'}}");
	auto_json json_t *pod = parse("{'metadata':{'uid':'p'}," RUNNING "}");
	auto_json json_t *all = json_pack("{so}", "save", save_with(1, status));
	struct sandbox_saves saves;

	saved = all;
	assert_int_equal(sandbox_saves(&controller, sandbox, pod,
				       &(struct sandbox_life){ .expired = true }, now_ms, &saves),
			 0);
	return sandbox_saves_are_pending(&saves);
}

static void a_save_outlasts_a_maximum_lifetime_only_so_long(UNUSED void **state)
{
	static const char *const unsaved[] = { "", "'node':'n'", "'node':'n','failedAt':'t'" };

	for (size_t i = 0; i < ARRAY_SIZE(unsaved); i++) {
		terms_now = (struct life_terms){ .saves_before_expiry = true };
		assert_true(holds_expired_pod(unsaved[i], INT64_MAX));
		terms_now.expires_ms = EXPIRY_MS;
		assert_true(holds_expired_pod(unsaved[i], EXPIRY_MS + 299999));
		assert_false(holds_expired_pod(unsaved[i], EXPIRY_MS + 300000));
		terms_now =
			(struct life_terms){ .expires_ms = EXPIRY_MS, .saves_on_suspend = true };
		assert_false(holds_expired_pod(unsaved[i], EXPIRY_MS));
	}
}

static void the_wait_between_attempts_doubles_up_to_a_bound(UNUSED void **state)
{
	static const int cases[][2] = {
		{ 1, 5 }, { 2, 10 }, { 6, 160 }, { 7, 300 }, { 99999, 300 }
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *save =
			save_with(cases[i][0], "'failedAt':'1970-01-01T00:00:01Z'");

		assert_int_equal(next_attempt_ms(save), 1000 * (1 + cases[i][1]));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_save_outlasts_a_maximum_lifetime_only_so_long),
		cmocka_unit_test(the_wait_between_attempts_doubles_up_to_a_bound),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
