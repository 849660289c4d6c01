#include "controller/controller.h"
#include "controller/plan.h"
#include "test/unit/controller/fixture.h"

static json_t *all_pods;

/* NOLINTBEGIN(bugprone-suspicious-include): to survey pods with no API server and no connection */
#define kube_cache_in(cache, namespace) ((void)(cache), (void)(namespace), all_pods)
#define channel_send(channel, type, body, fds, n_fds) ((void)(channel), json_decref(body))
#include "controller/enforcement.c"
#include "controller/fleet.c"
/* NOLINTEND(bugprone-suspicious-include) */

static void on_applied(UNUSED void *ctx, UNUSED const char *namespace, UNUSED const char *pod)
{
}

/* Sends the pod its plan under a policy for that app, and returns the policy. */
static json_t *select_app(struct fleet *fleet, const char *app)
{
	auto_json json_t *policies = json_pack(
		"{so}", "a",
		cached(policy_trim,
		       parse("{'metadata':{'name':'a'},'spec':{'allow':[{'hosts':['a.test']}],"
			     "'podSelector':{'matchLabels':{'app':'%s'}}}}",
			     app),
		       NULL));
	struct error excess;

	assert_int_equal(fleet_assign(fleet, "node",
				      plan_compile(json_at(all_pods, "p"), policies, NULL, &excess),
				      NULL),
			 0);
	send_plan(NULL, fleet->assignments);
	return json_incref(json_at(policies, "a"));
}

static void acknowledge(struct fleet *fleet)
{
	auto_json json_t *body = parse("{'uid':'u','generation':%lld}", fleet->last_generation);

	take_acknowledgement(fleet->nodes, body);
}

static void a_pod_that_is_no_longer_selected_is_waited_for(UNUSED void **state)
{
	static const struct fleet_handler handler = { .applied = on_applied };
	struct controller controller = { .fleet = fleet_new(1, &handler, NULL) };
	auto_json json_t *wide = NULL, *narrow = NULL;

	all_pods = json_pack(
		"{so}", "p",
		cached(pod_trim,
		       parse("{'metadata':{'namespace':'n','name':'p','uid':'u',"
			     "'labels':{'app':'a'}},"
			     "'spec':{'runtimeClassName':'kata-sunaba','nodeName':'node'}}"),
		       NULL));
	wide = select_app(controller.fleet, "a");
	acknowledge(controller.fleet);
	assert_null(survey_pods(&controller, wide).pending);
	narrow = select_app(controller.fleet, "b");
	assert_non_null(survey_pods(&controller, narrow).pending);
	assert_int_equal(survey_pods(&controller, narrow).n_pods, 0);
	acknowledge(controller.fleet);
	assert_null(survey_pods(&controller, narrow).pending);
	fleet_free(controller.fleet);
	json_decref(all_pods);
	loop_settle();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pod_that_is_no_longer_selected_is_waited_for),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
