/* The work that a guest's pins can cause, counted in comparisons with a rule's hosts. */
#include "test/unit/node/fixture.h"

static size_t comparisons;

#define egress_rule_has_host(...) (comparisons++, egress_rule_has_host(__VA_ARGS__))
#include "node/ruleset.c" // NOLINT(bugprone-suspicious-include): to count its calls

static void revoking_many_names_of_one_address_is_not_quadratic(UNUSED void **state)
{
	rig_require();
	for (int i = 0; i < PINS_MAX; i++) {
		auto_free char *name = text_format("n%d.example.test", i);

		must(pins_add(pod.pins, name, 0xcb007101, &(uint32_t){ 0 }, &rig_error));
	}
	pod_allow(&pod, "{'rules':[{'id':'r','hosts':['other.test'],'ports':[[443,443]]}]}");
	assert_in_range(comparisons, 0, PINS_MAX);
	assert_refused(pod.network, "203.0.113.1", 443);
	pod_allow(&pod, "{'rules':[{'id':'r','hosts':['n7.example.test'],'ports':[[443,443]]}]}");
	assert_admitted(pod.network, "203.0.113.1", 443);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		fixture_test(revoking_many_names_of_one_address_is_not_quadratic),
	};

	return cmocka_run_group_tests(tests, rig_enter, NULL);
}
