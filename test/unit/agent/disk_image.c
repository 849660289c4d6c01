#include "agent/disk_image.h"

#include "test/unit/agent/scratch.h"

#define GROUP 2000

static gid_t group_of(const char *path)
{
	struct stat st;

	assert_int_equal(lstat(path, &st), 0);
	return st.st_gid;
}

static void the_group_reaches_every_file_and_follows_no_link(UNUSED void **state)
{
	put_dir("root/a/b");
	put_file("root/a/b/private", "", 0400);
	put_file("root/program", "", 04755);
	put_file("outside/file", "", 0600);
	put_link("root/to-file", "../outside/file");
	put_link("root/to-directory", "../outside");

	assert_false(disk_image_has_group("root", GROUP));
	assert_int_equal(disk_image_set_group("root", GROUP, NULL), 0);
	assert_true(disk_image_has_group("root", GROUP));
	assert_false(disk_image_has_group("root", GROUP + 1));

	assert_int_equal(group_of("root/a/b/private"), GROUP);
	assert_int_equal(mode_of("root/a/b/private"), S_IFREG | 0660);
	assert_int_equal(mode_of("root/a/b"), S_IFDIR | 02775);
	assert_int_equal(mode_of("root/program"), S_IFREG | 04775);
	assert_int_equal(group_of("outside/file"), 0);
	assert_int_equal(mode_of("outside/file"), S_IFREG | 0600);
	assert_int_equal(mode_of("outside"), S_IFDIR | 0755);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(the_group_reaches_every_file_and_follows_no_link),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
