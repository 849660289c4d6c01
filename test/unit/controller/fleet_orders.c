#include "controller/fleet.h"

#include "lib/text.h"
#include "test/unit/controller/fixture.h"

/* Returns how many orders the namespace got. */
static int fill(struct fleet *fleet, const char *namespace)
{
	int n;

	for (n = 0; fleet_takes_orders(fleet, "node", namespace); n++) {
		auto_free char *id = text_format("%s-%d", namespace, n);

		assert_int_equal(
			fleet_order(fleet, "node", id, parse("{'namespace':'%s'}", namespace)), 0);
	}
	return n;
}

static void a_namespace_leaves_room_on_a_node_for_others(UNUSED void **state)
{
	static const struct fleet_handler handler;
	struct fleet *fleet = fleet_new(1, &handler, NULL);

	assert_int_equal(fill(fleet, "first"), FLEET_MAX_ORDERS / 2);
	assert_int_equal(fill(fleet, "second"), FLEET_MAX_ORDERS / 4);
	assert_true(fleet_takes_orders(fleet, "node", "third"));
	assert_true(fleet_takes_orders(fleet, "other", "first"));
	fleet_free(fleet);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_namespace_leaves_room_on_a_node_for_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
