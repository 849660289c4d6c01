#include "lib/text.h"
#include "test/unit/agent/scratch.h"

static int make(const char *path, mode_t mode)
{
	auto_close int fd = -1;

	return rooted_make(root, path, mode, &fd);
}

static void makes_missing_parents(UNUSED void **state)
{
	assert_int_equal(make("/a/b/file", S_IFREG | 0600), 0);
	assert_int_equal(mode_of("root/a/b"), S_IFDIR | 0755);
	assert_int_equal(mode_of("root/a/b/file"), S_IFREG | 0600);
	assert_int_equal(make("/c//d/", S_IFDIR | 0700), 0);
	assert_int_equal(mode_of("root/c/d"), S_IFDIR | 0700);
	assert_int_equal(make("/a/b/file/x", S_IFDIR | 0755), -ENOTDIR);
}

static void makes_the_target_of_a_dangling_link(UNUSED void **state)
{
	put_dir("root/etc");
	put_link("root/etc/resolv.conf", "../run/resolve/stub.conf");
	put_link("root/var", "/data/var");
	assert_int_equal(make("/etc/resolv.conf", S_IFREG | 0644), 0);
	assert_int_equal(mode_of("root/run/resolve/stub.conf"), S_IFREG | 0644);
	assert_int_equal(make("/var/log", S_IFDIR | 0755), 0);
	assert_int_equal(mode_of("root/data/var/log"), S_IFDIR | 0755);
}

static void stays_inside_the_root(UNUSED void **state)
{
	auto_free char *absolute = text_format("%s/outside", scratch_path);

	put_link("root/up", "../outside");
	put_link("root/absolute", absolute);
	assert_int_equal(make("/up/a", S_IFREG | 0644), 0);
	assert_int_equal(make("/absolute/b", S_IFDIR | 0755), 0);
	assert_int_equal(make("../outside/c", S_IFREG | 0644), 0);
	assert_true(S_ISREG(mode_of("root/outside/a")));
	assert_outside_untouched();
}

static void gives_up_on_a_loop(UNUSED void **state)
{
	put_link("root/a", "b");
	put_link("root/b", "a");
	assert_int_equal(make("/a/x", S_IFDIR | 0755), -ELOOP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(makes_missing_parents),
		scratch_test(makes_the_target_of_a_dangling_link),
		scratch_test(stays_inside_the_root),
		scratch_test(gives_up_on_a_loop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
