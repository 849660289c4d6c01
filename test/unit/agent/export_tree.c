#include "agent/export_tree.h"

#include "lib/tar.h"
#include "lib/text.h"
#include "test/unit/agent/scratch.h"
#include "test/unit/agent/stores.h"

#include <sys/wait.h>
#include <sys/xattr.h>

#define MIB (1 << 20)

static int export_to(const char *path)
{
	auto_close int out = open(path, O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0600);

	return export_tree(root.fd, "\n" PEM, out, NULL);
}

static void shell(const char *script)
{
	assert_int_equal(system(script), 0);
}

static void unpack(void)
{
	shell("tar -xpf out.tar -C outside --xattrs --warning=no-unknown-keyword "
	      "--warning=no-timestamp");
}

static struct stat stat_of(const char *path)
{
	struct stat st;

	assert_int_equal(lstat(path, &st), 0);
	return st;
}

static void gnu_tar_unpacks_the_same_tree(UNUSED void **state)
{
	char value[8];

	shell("cd root; long=$(printf %0200d 0); mkdir -p $long/$long a a.b; echo 1 >a/first;"
	      "ln a/first $long/$long/second; ln -s /$long/$long link; chmod 6751 a/first;"
	      "for name in 'caf\351' 'caf\303\251' 'a\nb'; do echo 2 >\"$name\"; echo 3 "
	      ">\"$long/$name\";"
	      "done; : >empty; touch -d @-5 empty; touch -d @9000000000 a.b");
	assert_int_equal(mkfifo("root/fifo", 0640), 0);
	assert_int_equal(mknod("root/socket", S_IFSOCK | 0600, 0), 0);
	assert_int_equal(setxattr("root/a", "user.note", "a\0\n=", 4, 0), 0);
	assert_int_equal(export_to("out.tar"), 0);
	unpack();

	shell("diff -r --no-dereference -x fifo -x socket root outside");
	assert_int_equal(mode_of("outside/a/first"), S_IFREG | 06751);
	assert_int_equal(stat_of("outside/a/first").st_nlink, 2);
	assert_int_equal(stat_of("outside/empty").st_mtime, -5);
	assert_int_equal(stat_of("outside/a.b").st_mtime, stat_of("root/a.b").st_mtime);
	assert_int_equal(mode_of("outside/fifo"), S_IFIFO | 0640);
	assert_int_equal(mode_of("outside/socket"), 0);
	assert_int_equal(getxattr("outside/a", "user.note", value, sizeof(value)), 4);
	assert_memory_equal(value, "a\0\n=", 4);
}

static void holes_take_no_room(UNUSED void **state)
{
	shell("cd root; truncate -s 20M empty middle end; echo last >>end;"
	      "echo some | dd of=middle bs=1M seek=9 conv=notrunc status=none");
	assert_int_equal(export_to("out.tar"), 0);
	assert_in_range(stat_of("out.tar").st_size, 1, MIB);
	unpack();
	shell("diff -r root outside");
}

static void a_file_that_shrinks_or_goes_leaves_the_archive_whole(UNUSED void **state)
{
	int ends[2], status;
	char first[TAR_BLOCK];

	shell("cd root; yes | head -c 4M >a; echo gone >b; echo last >c");
	assert_int_equal(pipe(ends), 0);
	if (fork() == 0)
		_exit(-export_tree(root.fd, "", ends[1], NULL));
	close(ends[1]);
	/* The writer is now inside the first file, and waits for room in the pipe. */
	assert_int_equal(read(ends[0], first, sizeof(first)), sizeof(first));
	assert_int_equal(fs_replace(AT_FDCWD, "out.tar", SPAN(first, sizeof(first)), 0600, NULL),
			 0);
	assert_int_equal(dup2(ends[0], STDIN_FILENO), STDIN_FILENO);
	close(ends[0]);
	shell(": >root/a; rm root/b; cat >>out.tar");
	assert_true(wait(&status) > 0 && status == 0);

	unpack();
	assert_int_equal(stat_of("outside/a").st_size, 4 * MIB);
	assert_int_equal(mode_of("outside/b"), 0);
	assert_content("outside/c", "last\n");
}

static void a_path_that_nothing_could_unpack_fails(UNUSED void **state)
{
	shell("cd root; mkdir -p $(for i in $(seq 21); do printf %0200d/ 0; done)");
	assert_int_equal(export_to("out.tar"), -ENAMETOOLONG);
	shell("rm -r root/0*");
}

static void the_roots_are_left_out(UNUSED void **state)
{
	put_dir("root/etc");
	put_file("root/etc/bundle.crt", PEM_OF("AAAA") PEM PEM_OF("BBBB"), 0644);
	put_file("root/named-by-a-variable", "own\n" PEM, 0644);
	put_file("root/sunaba.crt", "\n" PEM, 0644);
	put_link("root/etc/sunaba.pem", "/sunaba.crt");
	put_link("root/etc/0123abcd.0", "sunaba.pem");
	assert_int_equal(export_to("out.tar"), 0);
	unpack();
	assert_content("outside/etc/bundle.crt", PEM_OF("AAAA") PEM_OF("BBBB"));
	assert_content("outside/named-by-a-variable", "own");
	assert_int_equal(mode_of("outside/sunaba.crt") | mode_of("outside/etc/sunaba.pem") |
				 mode_of("outside/etc/0123abcd.0"),
			 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(gnu_tar_unpacks_the_same_tree),
		scratch_test(holes_take_no_room),
		scratch_test(a_file_that_shrinks_or_goes_leaves_the_archive_whole),
		scratch_test(a_path_that_nothing_could_unpack_fails),
		scratch_test(the_roots_are_left_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
