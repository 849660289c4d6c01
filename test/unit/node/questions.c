/* The bounds on questions. This program is also their job, which answers with what it was given. */
#include "node/questions.h"

#include "lib/loop.h"
#include "lib/text.h"
#include "node/snapshot/task.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MAX_OPEN 16

static char finished[64]; /* the first letter of each answered question's namespace */
static size_t n_finished, n_awaited;
static bool all_done;
static int last_code;

static void on_done(UNUSED void *ctx, json_t *answer, const struct error *failure)
{
	last_code = failure ? failure->code : 0;
	finished[n_finished++] = *(json_text(answer, "namespace") ?: "!");
	all_done = n_finished == n_awaited;
}

static void await(size_t count)
{
	memset(finished, 0, sizeof(finished));
	n_finished = 0;
	n_awaited = count;
	all_done = false;
	loop_run_until(&all_done);
}

/* Takes the question. */
static int start(const char *namespace, json_t *asked, struct question **ret)
{
	auto_json json_t *plan =
		json_pack("{ss ss ss}", "namespace", namespace, "name", "box", "uid", "u");
	struct question *question;
	int r = question_start(plan, asked, on_done, NULL, ret ?: &question, NULL);

	json_decref(asked);
	return r;
}

static json_t *about(const char *subject)
{
	return json_pack("{ss}", "about", subject);
}

static void what_is_no_question_is_refused_at_once(UNUSED void **state)
{
	assert_int_equal(start("odd", NULL, NULL), -EINVAL);
	assert_int_equal(start("odd", json_array(), NULL), -EINVAL);
	assert_int_equal(start("odd", about("weather"), NULL), -ENOSYS);
	assert_int_equal(
		start("odd", json_pack("{ss si}", "about", "egress-check", "url", 1), NULL),
		-EINVAL);
	assert_int_equal(start("odd",
			       json_pack("{ss so}", "about", "egress-check", "url",
					 json_sprintf("%0*d", QUESTION_MAX_SIZE, 0)),
			       NULL),
			 -EMSGSIZE);
}

static void a_namespace_has_few_open_and_holds_up_no_other(UNUSED void **state)
{
	for (int i = 0; i < MAX_OPEN; i++)
		assert_int_equal(start("greedy", about("egress-log"), NULL), 0);
	assert_int_equal(start("greedy", about("egress-log"), NULL), -EAGAIN);
	assert_int_equal(start("modest", about("egress-log"), NULL), 0);
	await(MAX_OPEN + 1);
	assert_null(strchr(finished, '!'));
	assert_in_range(strchr(finished, 'm') - finished, 0, MAX_OPEN / 2);
}

static void a_namespace_has_a_rate(UNUSED void **state)
{
	struct question *question;
	int asked = 0;

	for (; asked < 10000 && start("hasty", about("link"), &question) == 0; asked++)
		question_cancel(question);
	assert_in_range(asked, 100, 9999);
	assert_int_equal(start("calm", about("link"), NULL), 0);
	await(1);
	assert_int_equal(last_code, EAGAIN); /* there is no controller */
}

static void a_cancelled_job_gives_no_answer_and_frees_its_turn(UNUSED void **state)
{
	struct question *questions[3];

	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		assert_int_equal(start("stuck", about("egress-log"), &questions[i]), 0);
	assert_int_equal(start("calm", about("link"), NULL), 0);
	await(1);
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		question_cancel(questions[i]);
	for (int i = 0; i < 4; i++)
		assert_int_equal(start("next", about("egress-rules"), NULL), 0);
	await(4);
	assert_string_equal(finished, "nnnn");
}

static int echo(const json_t *input, json_t *result, UNUSED struct error *err)
{
	if (text_equal(json_text(input, "namespace"), "stuck"))
		pause();
	return json_object_update(result, (json_t *)input);
}

int main(int argc, UNUSED char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_no_question_is_refused_at_once),
		cmocka_unit_test(a_cancelled_job_gives_no_answer_and_frees_its_turn),
		cmocka_unit_test(a_namespace_has_few_open_and_holds_up_no_other),
		cmocka_unit_test(a_namespace_has_a_rate),
	};
	int failed;

	if (argc > 1)
		_exit(task_main(echo, NULL) < 0);
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	loop_settle();
	return failed;
}
