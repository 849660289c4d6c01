/* This process stands for the VMM: it maps a file, and writes to the mapping. */
#include "lib/pages.h"

#include "lib/fs.h"
#include "test/unit/peer.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>

#define PAGE ((size_t)4096)
#define PAGES 20000
#define SIZE (PAGES * PAGE)

static struct fixture {
	int source, target;
	uint8_t *memory;
	struct pages *pages;
	int passes;
	struct error failure;
	unsigned seed;
} f;

static void on_done(UNUSED void *ctx, const struct error *failure)
{
	f.passes++;
	if (failure)
		f.failure = *failure;
}

static void scribble(int count)
{
	while (count-- > 0)
		f.memory[(size_t)rand_r(&f.seed) % SIZE] = 1 + rand_r(&f.seed) % 255;
}

static void map(int flags, int target)
{
	f = (struct fixture){ memfd_create("source", 0), target, .seed = 1 };
	assert_int_equal(ftruncate(f.source, SIZE), 0);
	assert_int_equal(pwrite(f.source, "template", 8, 77 * PAGE), 8);
	f.memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, flags, f.source, 0);
	assert_ptr_not_equal(f.memory, MAP_FAILED);
}

static void start(bool shared)
{
	struct pages_config config = { getpid(), f.source, shared, f.target, on_done, NULL };

	assert_int_equal(pages_start(&config, &f.pages, NULL), 0);
	run_until(f.passes == 1);
}

static int tear_down(void **state)
{
	pages_free(f.pages);
	if (f.memory)
		munmap(f.memory, SIZE);
	close(f.source);
	close(f.target);
	return settle(state);
}

static void copy_and_compare(bool shared)
{
	struct stat st;
	uint8_t *copy;

	map(shared ? MAP_SHARED : MAP_PRIVATE, memfd_create("target", 0));
	/* More runs than one system call takes, and both ends. */
	scribble(3000);
	f.memory[0] = f.memory[SIZE - 1] = 1;
	start(shared);
	scribble(3000);
	f.memory[0] = 2;
	pages_finish(f.pages);
	run_until(f.passes == 2);
	assert_int_equal(f.failure.code, 0);

	assert_int_equal(fstat(f.target, &st), 0);
	assert_in_range(st.st_blocks * S_BLKSIZE, 3000 * PAGE, 6003 * PAGE);
	copy = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, f.target, 0);
	assert_int_equal(memcmp(copy, f.memory, SIZE), 0);
	assert_memory_equal(copy + 77 * PAGE, "template", 8);
	munmap(copy, SIZE);
}

static void a_private_mapping_is_copied_as_it_last_was(UNUSED void **state)
{
	copy_and_compare(false);
}

static void so_is_a_shared_one(UNUSED void **state)
{
	copy_and_compare(true);
}

static void a_full_disk_is_named(UNUSED void **state)
{
	auto_close int context = fsopen("tmpfs", 0), small = -1;

	if (context < 0) {
		print_message("making a small filesystem needs root\n");
		f = (struct fixture){ -1, -1, .seed = 0 };
		skip();
	}
	fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0);
	fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
	small = fsmount(context, 0, 0);
	map(MAP_PRIVATE, openat(small, "target", O_RDWR | O_CREAT, 0600));
	start(false);
	assert_int_equal(f.failure.code, 0);
	scribble(3000);
	pages_finish(f.pages);
	run_until(f.passes == 2);
	assert_int_equal(f.failure.code, ENOSPC);
}

static void a_process_without_the_mapping_is_refused(UNUSED void **state)
{
	map(MAP_PRIVATE, memfd_create("target", 0));
	munmap(take_ptr(&f.memory), SIZE);
	start(false);
	assert_int_equal(f.failure.code, ESRCH);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_private_mapping_is_copied_as_it_last_was, tear_down),
		cmocka_unit_test_teardown(so_is_a_shared_one, tear_down),
		cmocka_unit_test_teardown(a_full_disk_is_named, tear_down),
		cmocka_unit_test_teardown(a_process_without_the_mapping_is_refused, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
