/* A store starts its jobs by running its own program again, so this one plays the job too. */
#include "node/store.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/text.h"
#include "test/unit/peer.h"

#include <stdio.h>

struct wish {
	bool done;
	char path[PATH_MAX];
	struct error failure;
};

static char directory[32];
static struct store store;

static void on_result(void *ctx, const char *path, UNUSED int hold, const struct error *failure)
{
	struct wish *wish = ctx;
	int lock;

	wish->done = true;
	if (failure) {
		wish->failure = *failure;
		return;
	}
	text_print(wish->path, sizeof(wish->path), "%s", path);
	assert_int_equal(hold_exclusively(AT_FDCWD, path, &lock), -EBUSY);
}

static void get(const char *name, struct wish *wish)
{
	auto_json json_t *description = json_pack("{ss}", "name", name), *settings = json_object();

	store_get(&store, description, settings, -1, wish ? on_result : NULL, wish);
}

static int count_entries(void)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, directory);
	int n = 0;

	while (fs_next(dir))
		n++;
	return n;
}

static void one_build_serves_all_who_ask(UNUSED void **state)
{
	struct wish first = { 0 }, second = { 0 }, later = { 0 };

	get("a", &first);
	get("a", &second);
	run_until(first.done && second.done);
	get("a", &later);
	assert_true(later.done);
	assert_string_equal(first.path, second.path);
	assert_string_equal(first.path, later.path);
	assert_int_equal(count_entries(), 1);
}

static void a_failed_build_gives_its_cause_and_is_not_kept(UNUSED void **state)
{
	for (int attempt = 0; attempt < 2; attempt++) {
		struct wish wish = { 0 };

		get("broken", &wish);
		assert_false(wish.done);
		run_until(wish.done);
		assert_string_equal(wish.failure.message, "it broke");
	}
}

static void what_nobody_waits_for_does_not_queue(UNUSED void **state)
{
	struct wish a = { 0 }, b = { 0 }, queued = { 0 };

	get("a", &a);
	get("speculative", NULL);
	get("b", &b);
	get("queued", &queued);
	store_cancel(&store, &queued);
	store_cancel(&store, &b);
	run_until(!store.builds);
	assert_true(a.done && !b.done && !queued.done);
	assert_int_equal(count_entries(), 2);
}

static void a_moment_with_the_collector_loses_nothing(UNUSED void **state)
{
	struct wish first = { 0 }, second = { 0 };
	int lock = -1;

	get("a", &first);
	run_until(first.done);
	assert_int_equal(hold_exclusively(AT_FDCWD, first.path, &lock), 0);
	get("a", &second);
	close(lock);
	run_until(second.done);
	assert_string_equal(second.path, first.path);
}

static bool has_result(int entry)
{
	return faccessat(entry, "result", F_OK, 0) == 0;
}

static void an_entry_that_is_not_whole_is_built_again(UNUSED void **state)
{
	struct wish first = { 0 }, second = { 0 };
	auto_close int entry = -1;

	store.is_whole = has_result;
	get("a", &first);
	run_until(first.done);
	entry = open(first.path, O_PATH);
	assert_int_equal(unlinkat(entry, "result", AT_REMOVEDIR), 0);
	get("a", &second);
	run_until(second.done);
	close_fd(&entry);
	entry = open(second.path, O_PATH);
	assert_string_equal(second.path, first.path);
	assert_true(has_result(entry));
}

static int set_up(UNUSED void **state)
{
	text_print(directory, sizeof(directory), "/tmp/sunaba-test-XXXXXX");
	store = (struct store){ .directory = mkdtemp(directory), .job_kind = "test" };
	return store.directory ? 0 : -1;
}

static int tear_down(void **state)
{
	fs_remove_tree(AT_FDCWD, directory, NULL);
	return settle(state);
}

static int play_job(const char *text)
{
	auto_json json_t *input = json_loads(text, 0, NULL);

	if (text_equal(json_text(input, "description", "name"), "broken")) {
		fputs("it broke\n", stderr);
		return 1;
	}
	return chdir(json_text(input, "output")) < 0 || mkdir("result", 0700) < 0;
}

int main(int argc, char **argv)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(one_build_serves_all_who_ask),
		TEST(a_failed_build_gives_its_cause_and_is_not_kept),
		TEST(what_nobody_waits_for_does_not_queue),
		TEST(a_moment_with_the_collector_loses_nothing),
		TEST(an_entry_that_is_not_whole_is_built_again),
	};

	return argc == 4 ? play_job(argv[3]) : cmocka_run_group_tests(tests, NULL, NULL);
}
