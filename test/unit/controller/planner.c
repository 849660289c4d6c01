#include "controller/addresses.h"
#include "controller/api/claim.h"
#include "controller/api/network_policy.h"
#include "controller/egress/binding.h"
#include "controller/egress/enforcement.h"
#include "controller/profile/profile.h"
#include "controller/quarantine.h"
#include "controller/triggers.h"
#include "controller/vault/vault.h"
#include "test/unit/controller/fixture.h"

static json_t *all_pods, *assigned;

/* NOLINTBEGIN(bugprone-suspicious-include): to plan pods with no API server and no nodes */
#define kube_cache_all(cache) ((void)(cache), all_pods)
#define kube_cache_in(cache, namespace) ((cache) ? json_at(all_pods, namespace) : NULL)
#define kube_cache_get(cache, namespace, name) ((void)(cache), json_at(all_pods, namespace, name))
#define addresses_of_nodes(addresses) NULL
#define triggers_slices(triggers) NULL
#define triggers_departed(triggers, namespace) NULL
#define vault_release(vault, uid) (void)(vault)
#define profile_plan(controller, pod, plan) 0
#define quarantine_plan(controller, pod, plan) 0
#define binding_claim(controller, pod) ((void)(controller), (void)(pod), NULL)
#define fleet_note_claim(fleet, uid, claim) (void)(claim)
#define triggers_roster(triggers) NULL
#define enforcement_on_plan(controller, pod) (void)(controller)
#define network_policy_on_plan(controller, pod) (void)(controller)
#define claim_on_plan(controller, pod) (void)(controller)
#define fleet_assign(fleet, node, plan, findings) json_array_append(assigned, json_at(plan, "name"))
#define fleet_plan(fleet, uid) (text_equal(uid, "planned") ? all_pods : NULL)
#define fleet_drop(fleet, uid) (void)(uid)
#include "controller/planner.c"
/* NOLINTEND(bugprone-suspicious-include) */

static void add_pods(const char *namespace, int count)
{
	json_object_set_new(all_pods, namespace, json_object());
	for (int i = 0; i < count; i++) {
		json_t *pod =
			parse("{'metadata':{'namespace':'%s','name':'%s%d'},'spec':{'shape':{},"
			      "'runtimeClassName':'kata-sunaba','nodeName':'node'}}",
			      namespace, namespace, i);

		json_object_set_new(json_at(all_pods, namespace), kube_name(pod), pod);
	}
}

static void namespaces_take_turns_and_marks_merge(UNUSED void **state)
{
	struct controller controller = { .settings = &(struct settings){ 0 } };
	struct planner *planner = planner_new(&controller);

	all_pods = json_object();
	controller.caches[CACHE_PODS] = (struct kube_cache *)all_pods;
	assigned = json_array();
	planner_start(planner);
	add_pods("busy", 5);
	add_pods("calm", 2);
	planner_mark_namespace(planner, "busy");
	planner_mark_all(planner);
	json_object_del(json_at(all_pods, "busy"), "busy1");
	json_object_del(json_at(all_pods, "busy"), "busy4");
	loop_run();
	assert_json(assigned, "['busy0','calm0','busy2','calm1','busy3']");
	planner_free(planner);
	loop_settle();
	json_decref(all_pods);
	json_decref(assigned);
}

static void count_shortage(void *count)
{
	++*(int *)count;
}

static void a_plan_that_fails_is_tried_again_alone_and_is_no_shortage(UNUSED void **state)
{
	struct controller controller = { .settings = &(struct settings){ 0 } };
	struct planner *planner = planner_new(&controller);
	int n_shortages = 0;

	all_pods = json_object();
	controller.caches[CACHE_PODS] = (struct kube_cache *)all_pods;
	assigned = NULL; /* so that nothing can be assigned */
	shortage_watch(count_shortage, &n_shortages);
	add_pods("odd", 1);
	planner_start(planner);
	shortage_watch(NULL, NULL);
	assert_int_equal(n_shortages, 0);
	assert_true(timer_running(planner->retry));

	add_pods("even", 1);
	json_object_set_new(json_at(all_pods, "even", "even0", "metadata"), "uid",
			    json_string("planned"));
	assigned = json_array();
	loop_run();
	assert_json(assigned, "['odd0']");
	planner_free(planner);
	loop_settle();
	json_decref(assigned);
	json_decref(all_pods);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(namespaces_take_turns_and_marks_merge),
		cmocka_unit_test(a_plan_that_fails_is_tried_again_alone_and_is_no_shortage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
