#include "test/unit/agent/session_rig.h"

#include <sys/wait.h>

#define MIB (1 << 20)
#define MANY 48

static struct peer peers[257];
static size_t descriptors;

static json_t *script(const char *text, const char *flag)
{
	return json_pack("{s[sss] ss sb}", "argv", "sh", "-c", text, "tag", "t", flag, true);
}

static bool has_children(void)
{
	return waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static int enter(void **state)
{
	int r = scratch_enter(state);

	descriptors = count_descriptors();
	return r;
}

/* No test may leave a process or a descriptor. */
static int leave(void **state)
{
	for (int i = 0;
	     i < RIG_PATIENCE_MS / 20 && (has_children() || count_descriptors() > descriptors); i++)
		run_for(20);
	assert_false(has_children());
	assert_int_equal(count_descriptors(), descriptors);
	sessions_forget(NULL);
	loop_settle();
	return scratch_leave(state);
}

static void close_all(size_t n)
{
	for (size_t i = 0; i < n; i++)
		peer_close(&peers[i]);
}

static void clients_may_go_at_any_moment(UNUSED void **state)
{
	need_cgroups();
	put_file("file", "", 0644);
	assert_int_equal(truncate("file", 1 << 30), 0);
	for (size_t messages = 0; messages < 3; messages++) {
		json_t *with_terminal = script("yes", "bound");

		json_object_set_new(with_terminal, "terminal", json_object());
		peer_open(&peers[0], "start", script("yes & yes >&2", "bound"));
		peer_open(&peers[1], "start", with_terminal);
		peer_open(&peers[2], "read", json_pack("{ss}", "path", "file"));
		peer_open(&peers[3], "watch", json_pack("{ss}", "path", "root"));
		peer_open(&peers[4], "write", json_pack("{ss}", "path", "outside/new"));
		for (size_t i = 0; messages && i < 4; i++)
			assert_int_equal(peer_read(&peers[i], 1), 0);
		if (messages < 2) {
			close_all(5);
			continue;
		}
		process_disown_execs();
		for (size_t i = 0; i < 5; i++) {
			buf_done(&peers[i].unsent);
			buf_done(&peers[i].unread);
			json_decref(peers[i].last);
		}
	}
	while (has_children())
		run_for(20);
	assert_outside_untouched();
}

static void even_the_shortest_timeout_lets_a_command_start(UNUSED void **state)
{
	json_t *fields;

	need_cgroups();
	fields = script("sleep 600", "bound");
	json_object_set_new(fields, "timeoutMs", json_integer(1));
	peer_open(&peers[0], "start", fields);
	assert_int_equal(peer_read(&peers[0], SIZE_MAX), 0);
	assert_true(json_flag(peers[0].last, "timedOut"));
	close_all(1);
}

static void sessions_and_watchers_are_counted(UNUSED void **state)
{
	need_cgroups();
	for (size_t i = 0; i < 256; i++)
		peer_open(&peers[i], NULL, NULL);
	assert_int_equal(ask("commands", json_object()), EAGAIN);
	close_all(256);
	for (size_t i = 0; i <= 32; i++)
		assert_int_equal(ask("watcher-start", json_pack("{ss}", "path", "root")),
				 i < 32 ? 0 : EAGAIN);
	sessions_forget(NULL);
}

static void commands_are_counted(UNUSED void **state)
{
	need_cgroups();
	for (size_t i = 0; i <= 256; i++) {
		peer_open(&peers[0], "start",
			  json_pack("{s[s] ss sb}", "argv", "cat", "tag", "t", "input", true));
		assert_int_equal(peer_read(&peers[0], 1), i < 256 ? 0 : EAGAIN);
		close_all(1);
	}
	peer_open(&peers[0], "commands", json_object());
	assert_int_equal(peer_read(&peers[0], SIZE_MAX), 0);
	assert_int_equal(peers[0].n_messages, 257);
	close_all(1);
	sessions_forget(NULL);
}

static void floods_that_nobody_reads_fit_in_the_heap(UNUSED void **state)
{
	need_cgroups();
	for (size_t i = 0; i < MANY; i++)
		peer_open(&peers[i], "start",
			  script("head -c 400k /dev/zero >&2 & head -c 400k /dev/zero; wait",
				 "bound"));
	run_for(1000);
	assert_in_range(__sanitizer_get_current_allocated_bytes(), 2 * MIB, 7 * MIB);
	for (size_t i = 0; i < MANY; i++) {
		assert_int_equal(peer_read(&peers[i], SIZE_MAX), 0);
		assert_int_equal(peers[i].data_bytes, 800 << 10);
	}
	close_all(MANY);
}

static void many_files_move_at_once(UNUSED void **state)
{
	static const uint8_t zeros[MIB];
	auto_buf struct buf frames = { 0 };
	char name[16];

	need_cgroups();
	session_append_data(&frames, SESSION_DATA, SPAN(zeros, 300000));
	session_append_data(&frames, SESSION_DATA, SPAN(NULL, 0));
	for (int reads = 0; reads < 2; reads++) {
		for (size_t i = 0; i < MANY; i++) {
			text_print(name, sizeof(name), "%zu", i);
			peer_open(&peers[i], reads ? "read" : "write",
				  json_pack("{ss}", "path", name));
			if (!reads)
				peer_write(&peers[i], buf_span(&frames));
		}
		for (size_t i = 0; i < MANY; i++) {
			assert_int_equal(peer_read(&peers[i], SIZE_MAX), 0);
			assert_int_equal(peers[i].data_bytes, reads ? 300000 : 0);
		}
		close_all(MANY);
	}
}

static void what_is_kept_for_clients_is_bounded(UNUSED void **state)
{
	static char large[600 << 10];
	size_t n = 0;
	int code = 0;

	need_cgroups();
	memset(large, 'a', sizeof(large) - 1);
	assert_int_equal(ask("environment", json_pack("{s{ss}}", "env", "A", large)), 0);
	assert_int_equal(ask("environment", json_pack("{s{ss}}", "env", "B", large)), E2BIG);
	sessions_forget(NULL);
	for (; code == 0 && n < 16; n++) {
		peer_open(&peers[0], "start",
			  json_pack("{s[s] ss sb}", "argv", "cat", "tag", large, "input", true));
		code = peer_read(&peers[0], 1);
		close_all(1);
	}
	assert_int_equal(code, ENOBUFS);
	assert_int_equal(ask("signal", json_pack("{si si}", "pid", 1, "signal", 0)), ESRCH);
	sessions_forget(NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(clients_may_go_at_any_moment, enter, leave),
		cmocka_unit_test_setup_teardown(even_the_shortest_timeout_lets_a_command_start,
						enter, leave),
		cmocka_unit_test_setup_teardown(sessions_and_watchers_are_counted, enter, leave),
		cmocka_unit_test_setup_teardown(commands_are_counted, enter, leave),
		cmocka_unit_test_setup_teardown(floods_that_nobody_reads_fit_in_the_heap, enter,
						leave),
		cmocka_unit_test_setup_teardown(many_files_move_at_once, enter, leave),
		cmocka_unit_test_setup_teardown(what_is_kept_for_clients_is_bounded, enter, leave),
	};

	return cmocka_run_group_tests(tests, rig_setup, NULL);
}
