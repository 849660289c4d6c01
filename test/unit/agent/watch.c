#include "agent/session/watch.h"

#include "agent/session/draft.h"
#include "test/unit/agent/task_rig.h"

#include <stdio.h>

static void start(const char *fields)
{
	rig_start(watch_collect, fields);
	assert_int_equal(rig_await(), 0);
}

static int ask(void)
{
	assert_int_equal(write(rig.input, "", 1), 1);
	return rig_await();
}

static void assert_events(const char *expected)
{
	auto_buf struct buf seen = { 0 };

	assert_int_equal(ask(), 0);
	buf_printf(&seen, "%s", "");
	for (size_t i = 0; i + 1 < json_array_size(rig.messages); i++)
		buf_printf(&seen, "%s %s, ", json_text(rig_message(i), "change"),
			   json_text(rig_message(i), "name"));
	assert_string_equal((const char *)seen.data, expected);
}

static void touch(const char *path)
{
	assert_int_equal(mknod(path, S_IFREG | 0644, 0), 0);
}

static void reports_each_kind_of_change_once(UNUSED void **state)
{
	put_dir("root/below");
	start("{'path':'root','watcher':'w','entries':true}");
	touch("root/below/unseen");
	touch("root/a");
	assert_events("create a, ");
	assert_string_equal(json_text(rig_message(0), "entry", "kind"), "file");
	assert_int_equal(truncate("root/a", 1), 0);
	assert_int_equal(chmod("root/a", 0600), 0);
	assert_int_equal(rename("root/a", "root/b"), 0);
	assert_int_equal(unlink("root/b"), 0);
	assert_events("write a, chmod a, rename a, create b, remove b, ");
	assert_events("");
}

static void follows_directories_that_come_move_and_go(UNUSED void **state)
{
	start("{'path':'root','watcher':'w','recursive':true}");
	/* So that all is there before the worker can watch any of it. */
	kill(rig.pid, SIGSTOP);
	waitpid(rig.pid, NULL, WUNTRACED);
	put_dir("root/a/b");
	touch("root/a/b/early");
	kill(rig.pid, SIGCONT);
	assert_events("create a, create a/b, create a/b/early, ");
	assert_int_equal(rename("root/a", "root/c"), 0);
	assert_events("rename a, create c, ");
	touch("root/c/b/late");
	assert_events("create c/b/late, ");
	assert_int_equal(rename("root/c", "outside/c"), 0);
	touch("outside/c/b/unseen");
	assert_events("rename c, ");
}

static void a_draft_shows_as_a_write(UNUSED void **state)
{
	start("{'path':'root','watcher':'w'}");
	for (int i = 0; i < 2; i++) {
		auto_draft struct draft draft = DRAFT_INIT;

		assert_int_equal(draft_open(&draft, root.fd, "a"), 0);
		assert_int_equal(draft_commit(&draft, &(struct draft_finish){ .mode = 0600 }), 0);
	}
	signal(SIGTERM, SIG_DFL);
	assert_events("create a, write a, write a, ");
}

static void fails_after_the_last_events_of_a_removed_directory(UNUSED void **state)
{
	touch("root/a");
	close_fd(&root.fd);
	start("{'path':'root','watcher':'w'}");
	assert_int_equal(fs_remove_tree(AT_FDCWD, "root", NULL), 0);
	assert_events("remove a, ");
	assert_int_equal(ask(), ENOENT);
	touch("file");
	assert_int_equal(rig_run(watch_stream, "{'path':'file'}"), ENOTDIR);
}

static void too_many_events_are_a_failure(UNUSED void **state)
{
	char names[2][NAME_MAX];

	for (int i = 0; i < 2; i++) {
		text_print(names[i], NAME_MAX, "root/%0240d", i);
		touch(names[i]);
	}
	start("{'path':'root','watcher':'w'}");
	for (int i = 0; i < 5000; i++)
		assert_int_equal(chmod(names[i % 2], 0600), 0);
	assert_int_equal(ask(), EOVERFLOW);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(reports_each_kind_of_change_once),
		rig_test(follows_directories_that_come_move_and_go),
		rig_test(a_draft_shows_as_a_write),
		rig_test(fails_after_the_last_events_of_a_removed_directory),
		rig_test(too_many_events_are_a_failure),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
