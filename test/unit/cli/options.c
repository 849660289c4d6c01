#include "cli/options.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char *name;
static bool force;
static struct strv list, operands;
static struct error err;

static int parse(char *const *words)
{
	static const struct option shared[] = { { "name", 'n', "X", "", .text = &name }, { 0 } };
	static const struct option options[] = {
		{ .group = shared },
		{ "name-list", 'l', "X", "", .list = &list },
		{ "force", 0, NULL, "", .toggle = &force },
		{ 0 },
	};

	name = NULL;
	force = false;
	strv_done(&list);
	strv_done(&operands);
	return options_parse(options, words, &operands, &err);
}
#define PARSE(...) parse((char *const[]){ __VA_ARGS__, NULL })

static void a_value_can_be_spelled_in_five_ways(UNUSED void **state)
{
	char *const ways[][2] = {
		{ "--name", "a=b" }, { "--name=a=b" }, { "-n", "a=b" }, { "-na=b" }, { "-n=a=b" }
	};

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		assert_int_equal(PARSE(ways[i][0], ways[i][1]), 0);
		assert_string_equal(name, "a=b");
	}
}

static void operands_come_anywhere(UNUSED void **state)
{
	assert_int_equal(PARSE("-l", "-", "--force", "box", "--name-list=2", "--", "-n", "--"), 0);
	assert_true(force && !name && list.len == 2 && operands.len == 3);
	assert_string_equal(list.items[0], "-");
	assert_string_equal(operands.items[1], "-n");
}

static void a_mistake_is_named(UNUSED void **state)
{
	assert_int_equal(PARSE("--nam=secret"), -EINVAL);
	assert_string_equal(err.message, "there is no option --nam (did you mean --name?)");
	assert_int_equal(PARSE("-n"), -EINVAL);
	assert_string_equal(err.message, "--name needs a value");
	assert_int_equal(PARSE("--force=no"), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_value_can_be_spelled_in_five_ways),
		cmocka_unit_test(operands_come_anywhere),
		cmocka_unit_test(a_mistake_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
