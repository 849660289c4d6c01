#include "agent/copy.h"

#include "test/unit/agent/scratch.h"

static int copy(const char *path, mode_t mode, int64_t size, int64_t offset, const char *data)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;

	request.path = (char *)path;
	request.file_mode = mode;
	request.dir_mode = 0750;
	request.uid = getuid();
	request.gid = getgid();
	request.file_size = size;
	request.offset = offset;
	request.data = (ProtobufCBinaryData){ strlen(data), (uint8_t *)data };
	return copy_file("root", &request, NULL);
}

static void a_file_appears_with_its_last_chunk(UNUSED void **state)
{
	assert_int_equal(copy("root/v/key", S_IFREG | 0440, 3, 0, "old"), 0);
	assert_int_equal(copy("root/v/key", S_IFREG | 0640, 6, 0, "abc"), 0);
	assert_content("root/v/key", "old");
	assert_int_equal(copy("root/v/key", S_IFREG | 0640, 6, 3, "def"), 0);
	assert_content("root/v/key", "abcdef");
	assert_int_equal(mode_of("root/v/key"), S_IFREG | 0640);
	assert_int_equal(mode_of("root/v"), S_IFDIR | 0750);
	assert_int_equal(copy("root/empty", S_IFREG | 0600, 0, 0, ""), 0);
	assert_content("root/empty", "");
}

static void a_link_is_replaced_and_not_followed(UNUSED void **state)
{
	assert_int_equal(copy("root/..1", S_IFDIR | 02775, 0, 0, ""), 0);
	assert_int_equal(mode_of("root/..1"), S_IFDIR | 02775);
	assert_int_equal(copy("root/..2/key", S_IFREG | 0644, 3, 0, "two"), 0);
	assert_int_equal(copy("root/..data", S_IFLNK | 0777, 3, 0, "..1"), 0);
	assert_int_equal(copy("root/..data", S_IFLNK | 0777, 3, 0, "..2"), 0);
	assert_content("root/..data/key", "two");
}

static void a_restore_empties_volumes_and_nothing_else(UNUSED void **state)
{
	assert_int_equal(copy("root/volume@a", S_IFDIR | 0755, 0, 0, ""), 0);
	assert_int_equal(copy("root/volume@a/..1/token", S_IFREG | 0644, 3, 0, "old"), 0);
	assert_int_equal(copy("root/etc@hosts", S_IFREG | 0644, 3, 0, "old"), 0);
	put_link("root/volume@a/link", "../../outside");
	assert_int_equal(copy_empty_volumes("root", NULL), 0);
	assert_int_equal(rmdir("root/volume@a"), 0);
	assert_content("root/etc@hosts", "old");
	assert_outside_untouched();
}

static void nothing_lands_outside(UNUSED void **state)
{
	put_link("root/link", "../outside");
	put_link("root/file", "../outside/file");
	assert_int_equal(copy("outside/a", S_IFREG | 0644, 1, 0, "x"), -EINVAL);
	assert_int_equal(copy("rootless/a", S_IFREG | 0644, 1, 0, "x"), -EINVAL);
	assert_int_equal(copy("root/../outside/a", S_IFREG | 0644, 1, 0, "x"), -EXDEV);
	assert_int_equal(copy("root/link/a", S_IFREG | 0644, 1, 0, "x"), -ELOOP);
	assert_int_equal(copy("root/link", S_IFDIR | 0700, 0, 0, ""), -ENOTDIR);
	assert_int_equal(copy("root/link/", S_IFDIR | 0700, 0, 0, ""), -EINVAL);
	assert_int_equal(copy("root/..", S_IFDIR | 0700, 0, 0, ""), -EINVAL);
	assert_int_equal(copy("root/file", S_IFREG | 0644, 1, 0, "x"), 0);
	assert_outside_untouched();
}

static void refuses_chunks_that_do_not_fit(UNUSED void **state)
{
	assert_int_equal(copy("root/a", S_IFREG | 0644, 2, 0, "abc"), -ERANGE);
	assert_int_equal(copy("root/a", S_IFREG | 0644, 2, -1, "abc"), -ERANGE);
	assert_int_equal(copy("root/a", S_IFREG | 0644, 6, 3, "def"), -ENOENT);
	assert_int_equal(copy("root/a", S_IFCHR | 0644, 0, 0, ""), -EINVAL);
	assert_int_equal(mode_of("root/a"), 0);
}

static void removes_trees_and_links_but_not_their_targets(UNUSED void **state)
{
	put_dir("root/tree/deep");
	put_file("outside/file", "kept", 0644);
	put_link("root/tree/deep/link", "../../../outside");
	put_link("root/link", "../outside");
	assert_int_equal(copy_remove("root", "root/link/file", NULL), -ELOOP);
	assert_int_equal(copy_remove("root", "root/tree/..", NULL), -EINVAL);
	assert_int_equal(copy_remove("root", "root/tree", NULL), 0);
	assert_int_equal(copy_remove("root", "root/tree/deep", NULL), 0);
	assert_int_equal(mode_of("root/tree"), 0);
	assert_content("outside/file", "kept");
}

static void only_regular_files_are_read_or_rewritten(UNUSED void **state)
{
	auto_buf struct buf tail = { 0 };

	put_file("outside/file", "kept", 0644);
	put_link("root/link", "../outside/file");
	assert_int_equal(mkfifo("root/fifo", 0600), 0);
	assert_int_equal(copy_read_tail("root", "root/link", 9, &tail, NULL), -ELOOP);
	assert_int_equal(copy_read_tail("root", "root/fifo", 9, &tail, NULL), -EINVAL);
	assert_int_equal(copy_rewrite("root", "root/link", span_from("x"), NULL), -ELOOP);
	assert_int_equal(copy_rewrite("root", "root/new", span_from("x"), NULL), -ENOENT);
	assert_content("outside/file", "kept");

	put_file("root/file", "head and tail", 0644);
	assert_int_equal(copy_read_tail("root", "root/file", 4, &tail, NULL), 0);
	assert_true(span_equal(buf_span(&tail), span_from("tail")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(a_file_appears_with_its_last_chunk),
		scratch_test(a_link_is_replaced_and_not_followed),
		scratch_test(nothing_lands_outside),
		scratch_test(a_restore_empties_volumes_and_nothing_else),
		scratch_test(refuses_chunks_that_do_not_fit),
		scratch_test(removes_trees_and_links_but_not_their_targets),
		scratch_test(only_regular_files_are_read_or_rewritten),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
