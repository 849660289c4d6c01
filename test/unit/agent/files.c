#include "agent/session/files.h"

#include "test/unit/agent/task_rig.h"

#include <sys/xattr.h>

static int put(const char *fields, const char *text)
{
	return rig_feed(files_write, fields, span_from(text));
}

static void describes_files_and_links(UNUSED void **state)
{
	const json_t *entry;

	put_file("root/a", "12345", 04640);
	put_link("root/\xff", "a");
	assert_int_equal(setxattr("root/a", "user.k", "v", 1, 0), 0);
	assert_int_equal(rig_run(files_list, "{'path':'.//root/'}"), 0);
	entry = json_at(rig_message(0), "entry");
	assert_string_equal(text_after(json_text(entry, "path"), scratch_path), "/root/a");
	assert_string_equal(json_text(entry, "owner"), "root");
	assert_string_equal(json_text(entry, "attributes", "user.k"), "v");
	assert_int_equal(json_int(entry, "size"), 5);
	assert_int_equal(json_int(entry, "mode"), 04640);
	entry = json_at(rig_message(1), "entry");
	assert_string_equal(json_text(entry, "name"), "\xef\xbf\xbd");
	assert_string_equal(json_text(entry, "kind"), "link");
	assert_string_equal(json_text(entry, "target"), "a");
	assert_string_equal(json_text(entry, "targetKind"), "file");
	assert_int_equal(rig_run(files_stat, "{'path':'absent'}"), ENOENT);
	assert_int_equal(rig_run(files_stat, "{}"), EINVAL);
	assert_int_equal(rig_run(files_list, "{'path':'root/a'}"), ENOTDIR);
}

static void lists_to_a_depth_and_not_through_links(UNUSED void **state)
{
	put_dir("root/a/b/c");
	put_link("root/loop", ".");
	assert_int_equal(rig_run(files_list, "{'path':'root','depth':2}"), 0);
	assert_int_equal(json_array_size(rig.messages), 4);
	assert_string_equal(json_text(rig_message(1), "entry", "name"), "b");
	assert_string_equal(json_text(rig_message(2), "entry", "name"), "loop");
}

static void reads_a_range_of_plain_files_only(UNUSED void **state)
{
	put_file("a", "0123456789", 0644);
	assert_int_equal(rig_run(files_read, "{'path':'a','offset':2,'length':3}"), 0);
	assert_true(span_equal(buf_span(&rig.data), span_from("234")));
	assert_int_equal(json_int(rig_message(0), "entry", "size"), 10);
	assert_int_equal(mkfifo("fifo", 0666), 0);
	assert_int_equal(rig_run(files_read, "{'path':'fifo'}"), EINVAL);
	assert_int_equal(rig_run(files_pack, "{'path':'fifo'}"), EINVAL);
	assert_int_equal(put("{'path':'fifo'}", "x"), EINVAL);
	assert_int_equal(rig_run(files_read, "{'path':'root'}"), EISDIR);
	assert_int_equal(put("{'path':'root'}", "x"), EISDIR);
}

static void a_user_has_none_of_the_listed_capabilities(UNUSED void **state)
{
	put_file("secret", "x", 0600);
	put_file("root/open", "x", 0644);
	assert_int_equal(chmod("root", 0777), 0);
	rig_uid = NOBODY;
	assert_int_equal(rig_run(files_read, "{'path':'secret'}"), EACCES);
	assert_int_equal(put("{'path':'root/open'}", "y"), EACCES);
	assert_content("root/open", "x");
}

static void a_write_keeps_mode_owner_attributes_and_links(UNUSED void **state)
{
	struct stat st;

	put_file("root/a", "old", 0751);
	assert_int_equal(chown("root/a", 7, 8) | setxattr("root/a", "user.k", "v", 1, 0), 0);
	put_link("link", "root/a");
	assert_int_equal(put("{'path':'link'}", "new"), 0);
	assert_content("root/a", "new");
	assert_int_equal(stat("root/a", &st), 0);
	assert_true(st.st_uid == 7 && st.st_gid == 8 && st.st_mode == (S_IFREG | 0751));
	assert_int_equal(getxattr("root/a", "user.k", NULL, 0), 1);

	assert_int_equal(link("root/a", "twin"), 0);
	assert_int_equal(put("{'path':'twin','mode':384,'attributes':{'user.n':'1'}}", "2"), 0);
	assert_content("root/a", "2");
	assert_int_equal(mode_of("root/a"), S_IFREG | 0600);
	assert_int_equal(json_object_size(json_at(rig_message(0), "entry", "attributes")), 1);
	assert_int_equal(put("{'path':'twin','attributes':{'trusted.n':'1'}}", "3"), EINVAL);

	put_link("dangling", "outside/x/y");
	assert_int_equal(put("{'path':'dangling'}", ""), 0);
	assert_int_equal(mode_of("outside/x/y"), S_IFREG | 0644);
	assert_int_equal(count_names("root"), 1);
}

static void writes_in_place_what_it_cannot_replace(UNUSED void **state)
{
	struct stat st;

	put_file("root/a", "old", 0666);
	put_file("outside/a", "old", 0666);
	assert_int_equal(chmod("outside", 0777), 0);
	rig_uid = NOBODY;
	assert_int_equal(put("{'path':'root/a'}", "new"), 0);
	assert_content("root/a", "new");
	assert_int_equal(put("{'path':'outside/a'}", "new"), 0);
	assert_content("outside/a", "new");
	assert_true(stat("outside/a", &st) == 0 && st.st_uid == 0);
	assert_int_equal(count_names("outside"), 1);
}

static void abandon_write(const char *fields)
{
	static const uint8_t more_than_a_pipe[1 << 18];

	rig_start(files_write, fields);
	assert_int_equal(fs_write_all(rig.input, SPAN(more_than_a_pipe, sizeof(more_than_a_pipe))),
			 0);
	rig_stop();
}

static void an_abandoned_write_leaves_no_trace(UNUSED void **state)
{
	put_file("root/a", "old", 0666);
	abandon_write("{'path':'root/a'}");
	abandon_write("{'path':'root/b'}");
	rig_uid = NOBODY;
	abandon_write("{'path':'root/a'}");
	assert_content("root/a", "old");
	assert_int_equal(count_names("root"), 1);
}

static void makes_moves_and_removes(UNUSED void **state)
{
	assert_int_equal(rig_run(files_mkdir, "{'path':'root/a/b'}"), 0);
	assert_int_equal(rig_run(files_mkdir, "{'path':'root/a/b'}"), EEXIST);
	assert_int_equal(rig_run(files_move, "{'path':'absent','to':'outside/x/y'}"), ENOENT);
	assert_int_equal(rig_run(files_move, "{'path':'root/a','to':'root/c/d'}"), 0);
	assert_string_equal(json_text(rig_message(0), "entry", "name"), "d");
	assert_int_equal(mode_of("root/c/d/b"), S_IFDIR | 0755);
	put_link("root/c/link", "../../outside");
	assert_int_equal(rig_run(files_remove, "{'path':''}"), EINVAL);
	assert_int_equal(rig_run(files_remove, "{'path':'root/c/..'}"), EINVAL);
	assert_int_equal(rig_run(files_remove, "{'path':'root/c'}"), 0);
	assert_int_equal(rig_run(files_remove, "{'path':'root/c'}"), 0);
	assert_int_equal(count_names("root"), 0);
	assert_outside_untouched();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(describes_files_and_links),
		rig_test(lists_to_a_depth_and_not_through_links),
		rig_test(reads_a_range_of_plain_files_only),
		rig_test(a_user_has_none_of_the_listed_capabilities),
		rig_test(a_write_keeps_mode_owner_attributes_and_links),
		rig_test(writes_in_place_what_it_cannot_replace),
		rig_test(an_abandoned_write_leaves_no_trace),
		rig_test(makes_moves_and_removes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
