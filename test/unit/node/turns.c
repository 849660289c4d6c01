#include "node/turns.h"

#include "test/unit/peer.h"

static char order[8];

static void on_turn(void *letter)
{
	order[strlen(order)] = *(const char *)letter;
}

static void configure(unsigned most, unsigned longest_ms)
{
	memset(order, 0, sizeof(order));
	turns_configure(&(struct turns_config){ most, longest_ms });
}

static void assert_order(const char *expected)
{
	run_a_while();
	assert_string_equal(order, expected);
}

static void a_burst_waits_and_another_namespace_goes_ahead_of_it(UNUSED void **state)
{
	struct turn *a, *b, *c, *d, *e, *other;

	configure(2, 60000);
	a = turn_new("busy", on_turn, "a");
	b = turn_new("busy", on_turn, "b");
	c = turn_new("busy", on_turn, "c");
	d = turn_new("busy", on_turn, "d");
	e = turn_new("busy", on_turn, "e");
	other = turn_new("quiet", on_turn, "x");
	assert_string_equal(order, "");
	assert_order("ab");
	turn_free(c);
	assert_order("ab");
	turn_free(a);
	assert_order("abx");
	turn_free(other);
	assert_order("abxd");
	turn_free(e);
	turn_free(d);
	turn_free(b);
	assert_order("abxd");
}

static void namespaces_go_in_rounds_on_one_cpu(UNUSED void **state)
{
	static const char *const namespaces[] = { "busy", "busy", "busy", "busy", "x", "y" };
	static char letters[] = "abcdxy";
	struct turn *turns[ARRAY_SIZE(namespaces)];

	configure(1, 60000);
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++)
		turns[i] = turn_new(namespaces[i], on_turn, &letters[i]);
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
		run_until(order[i]);
		turn_free(turns[strchr(letters, order[i]) - letters]);
	}
	assert_order("abxycd");
}

static void a_turn_that_is_never_ended_lapses_once(UNUSED void **state)
{
	struct turn *stuck, *next, *last;

	configure(1, 1);
	stuck = turn_new("a", on_turn, "s");
	run_until(*order);
	turns_configure(&(struct turns_config){ 1, 60000 });
	next = turn_new("a", on_turn, "n");
	last = turn_new("a", on_turn, "l");
	run_until(order[1]);
	turn_free(stuck);
	assert_order("sn");
	turn_free(last);
	turn_free(next);
}

static void without_a_limit_none_waits(UNUSED void **state)
{
	struct turn *first, *second;

	configure(0, 60000);
	first = turn_new("a", on_turn, "1");
	second = turn_new("a", on_turn, "2");
	assert_order("12");
	turn_free(first);
	turn_free(second);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_burst_waits_and_another_namespace_goes_ahead_of_it,
					  settle),
		cmocka_unit_test_teardown(namespaces_go_in_rounds_on_one_cpu, settle),
		cmocka_unit_test_teardown(a_turn_that_is_never_ended_lapses_once, settle),
		cmocka_unit_test_teardown(without_a_limit_none_waits, settle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
