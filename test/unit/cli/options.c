#include "cli/verb.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char *name;
static bool force;
static int64_t seconds;
static struct strv list, operands;
static struct error err;

static int parse(char *const *words)
{
	static const struct option shared[] = { { "name", 'n', "X", "", .text = &name }, { 0 } };
	static const struct option options[] = {
		{ .group = shared },
		{ "name-list", 'l', "X", "", .list = &list },
		{ "force", 'f', NULL, "", .toggle = &force },
		{ "ttl", 0, "X", "", .seconds = &seconds },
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

static void letters_share_a_word(UNUSED void **state)
{
	assert_int_equal(PARSE("-fn", "a", "-flb", "c"), 0);
	assert_true(force && text_equal(name, "a") && list.len == 1 && operands.len == 1);
	assert_string_equal(list.items[0], "b");
}

static void a_duration_needs_a_unit(UNUSED void **state)
{
	char *const wrong[] = { "30", "d", "1d2", "1.5h", "-1s", "1m1h", "99999d", "4000000000h" };

	assert_true(PARSE("--ttl=1d1h30s") == 0 && seconds == 90030);
	assert_true(PARSE("--ttl=0") == 0 && seconds == 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		assert_int_equal(PARSE("--ttl", wrong[i]), -EINVAL);
}

static void options_may_come_before_and_between_verbs(UNUSED void **state)
{
	static const struct verb log = { .name = "log" };
	static const struct verb *const inner[] = { &log, NULL };
	static const struct verb egress = { .name = "egress", .verbs = inner };
	static const struct verb *const outer[] = { &egress, NULL };
	static const struct verb root = { .verbs = outer };
	char *const words[] = { "-n",	       "egress", "-o",	"json", "egress",
				"--context=a", "log",	 "log", NULL };
	struct verb_call call = { 0 };

	assert_int_equal(verb_resolve(&root, words, &call, &err), 0);
	assert_string_equal(call.title, "sunaba egress log");
	assert_true(call.verb == &log && call.words.len == 3);
	assert_string_equal(call.words.items[1], "json");
	strv_done(&call.words);
	assert_int_equal(verb_resolve(&root, (char *[]){ "egress", "lgo", NULL }, &call, &err),
			 -EINVAL);
	assert_string_equal(err.message, "there is no command lgo (did you mean log?)");
}

static void check_help(const struct verb *verb)
{
	assert_true(verb->summary && (verb->verbs || (verb->usage && verb->run)));
	if (!verb->verbs && !strstr(verb->examples ?: "", verb->name))
		fail_msg("%s has no example", verb->name);
	for (const struct verb *const *inner = verb->verbs; inner && *inner; inner++)
		check_help(*inner);
}

static void every_verb_has_help(UNUSED void **state)
{
	check_help(&verb_root);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_value_can_be_spelled_in_five_ways),
		cmocka_unit_test(operands_come_anywhere),
		cmocka_unit_test(a_mistake_is_named),
		cmocka_unit_test(letters_share_a_word),
		cmocka_unit_test(a_duration_needs_a_unit),
		cmocka_unit_test(options_may_come_before_and_between_verbs),
		cmocka_unit_test(every_verb_has_help),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
