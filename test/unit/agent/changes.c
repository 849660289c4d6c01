/* The kernel's events for a real filesystem. */
#include "agent/activity/queue.h"
#include "agent/activity/sources.h"
#include "lib/fs.h"
#include "test/unit/peer.h"

#include <sched.h>
#include <sys/mount.h>

/* Their directory has gone by the time that they are read, so they are reported by name alone. */
static void events_of_every_length_are_read_whole(UNUSED void **state)
{
	static const char *const names[] = { "a", "12345", "b", "123456789", "123456", "c" };
	const Batch *batch;

	if (unshare(CLONE_NEWNS) < 0) {
		print_message("watching a filesystem takes root\n");
		skip();
	}
	assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
	assert_int_equal(mount("tmpfs", "/tmp", "tmpfs", 0, NULL), 0);
	assert_int_equal(mkdir("/tmp/gone", 0700) ?: chdir("/tmp/gone"), 0);
	changes_note_volume("/tmp");
	changes_enable(true);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_int_equal(mknod(names[i], S_IFREG, 0), 0);
	assert_int_equal(chdir("/") ?: fs_remove_tree(AT_FDCWD, "/tmp/gone", NULL), 0);

	assert_true(changes_collect());
	batch = queue_batch();
	assert_true(batch->n_reports >= ARRAY_SIZE(names));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_int_equal(batch->reports[i]->name.len, strlen(names[i]));
		assert_memory_equal(batch->reports[i]->name.data, names[i], strlen(names[i]));
	}
	changes_enable(false);
	loop_settle();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(events_of_every_length_are_read_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
