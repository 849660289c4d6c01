#include "shim/disk_image.h"

#include "lib/loop.h"
#include "lib/text.h"
#include "shim/disk_image_job.h"
#include "test/unit/agent/scratch.h"

#include <signal.h>
#include <sys/resource.h>

#define MIB (1 << 20)
#define DIRECTORY "root/" DISK_IMAGE_DIRECTORY
#define IMAGE DIRECTORY "/" DISK_IMAGE_FILE
#define DESCRIPTOR DIRECTORY "/" DISK_IMAGE_DESCRIPTOR
#define DRAFT DIRECTORY ".new"

static struct error err;

/* A sparse file with the text at that place. */
static int content(off_t at, const char *text)
{
	int fd = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	assert_int_equal(ftruncate(fd, 32 * MIB), 0);
	assert_int_equal(pwrite(fd, text, strlen(text), at), strlen(text));
	return fd;
}

static int create(const char *text)
{
	auto_close int source = content(0, text), fd = -1;

	return disk_image_create(root.fd, source, &fd, &err);
}

static int try_open(void)
{
	auto_close int fd = -1;

	return disk_image_open(root.fd, &fd, &err);
}

static void assert_image_starts(const char *text)
{
	auto_close int wanted = content(0, text), fd = open(IMAGE, O_RDONLY | O_CLOEXEC);

	assert_int_equal(disk_image_equal(fd, wanted, NULL), 1);
}

static void an_image_is_sparse_and_has_one_user(UNUSED void **state)
{
	auto_close int source = content(9 * MIB, "data"), fd = -1;
	struct stat st;

	assert_int_equal(try_open(), -ENODATA);
	assert_false(disk_image_exists(root.fd));
	assert_int_equal(disk_image_create(root.fd, source, &fd, NULL), 0);
	assert_true(disk_image_exists(root.fd));
	assert_content(DESCRIPTOR,
		       "{\"version\": 1, \"format\": \"raw\", \"filesystem\": \"ext4\"}\n");
	assert_int_equal(disk_image_equal(fd, source, NULL), 1);
	assert_int_equal(stat(IMAGE, &st), 0);
	assert_true(st.st_blocks * 512 < MIB);
	assert_int_equal(try_open(), -EBUSY);
	close_fd(&fd);
	assert_int_equal(try_open(), 0);
}

static void no_ordinary_file_is_hidden(UNUSED void **state)
{
	put_dir("root/made/for/a/subPath");
	assert_int_equal(try_open(), -ENODATA);
	put_file("root/made/for/notes\n", "", 0644);
	assert_int_equal(try_open(), -ENOTEMPTY);
	assert_non_null(strstr(err.message, "\"notes\\x0a\""));
	unlink("root/made/for/notes\n");

	assert_int_equal(create("first"), 0);
	put_link("root/later", "../outside");
	assert_int_equal(try_open(), -ENOTEMPTY);
}

static void an_image_is_never_replaced(UNUSED void **state)
{
	assert_int_equal(create("first"), 0);
	assert_int_equal(create("second"), -ENOTEMPTY);
	assert_image_starts("first");
	assert_int_equal(mode_of(DRAFT), 0);
}

static void a_failed_creation_leaves_nothing(UNUSED void **state)
{
	auto_close int source = content(0, "data"), fd = -1;
	struct rlimit before;
	int r;

	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, before.rlim_max });
	r = disk_image_create(root.fd, source, &fd, NULL);
	setrlimit(RLIMIT_FSIZE, &before);
	assert_int_equal(r, -EFBIG);
	assert_int_equal(rmdir("root"), 0);
}

static void a_killed_creation_is_begun_again(UNUSED void **state)
{
	put_dir(DRAFT);
	put_file(DRAFT "/" DISK_IMAGE_FILE, "half of something else", 0600);
	put_file(DRAFT "/" DISK_IMAGE_DESCRIPTOR, "{", 0600);
	assert_int_equal(try_open(), -ENODATA);
	assert_int_equal(create(""), 0);
	assert_int_equal(try_open(), 0);
	assert_image_starts("");
}

static void no_link_is_followed(UNUSED void **state)
{
	put_file("outside/" DISK_IMAGE_FILE, "theirs", 0600);
	put_link(DRAFT, "../outside");
	assert_true(create("ours") < 0);
	unlink(DRAFT);
	put_dir(DRAFT);
	put_link(DRAFT "/" DISK_IMAGE_FILE, "../../outside/" DISK_IMAGE_FILE);
	assert_int_equal(create("ours"), -ELOOP);
	unlink(DRAFT "/" DISK_IMAGE_FILE);
	assert_int_equal(link("outside/" DISK_IMAGE_FILE, DRAFT "/" DISK_IMAGE_FILE), 0);
	assert_int_equal(create("ours"), -EBUSY);
	unlink(DRAFT "/" DISK_IMAGE_FILE);
	assert_content("outside/" DISK_IMAGE_FILE, "theirs");

	assert_int_equal(create("ours"), 0);
	unlink(IMAGE);
	put_link(IMAGE, "../../outside/" DISK_IMAGE_FILE);
	assert_int_equal(try_open(), -ELOOP);
	unlink(IMAGE);
	assert_int_equal(mkfifo(IMAGE, 0600), 0);
	assert_int_equal(try_open(), -EINVAL);
	unlink(IMAGE);
	assert_int_equal(try_open(), -ENOENT);
}

static void only_a_known_descriptor_passes(UNUSED void **state)
{
	static const char good[] = "{\"version\":1,\"format\":\"raw\",\"filesystem\":\"ext4\"}";
	unsigned seed = 1;

	assert_int_equal(create(""), 0);
	put_file(DESCRIPTOR, "{\"version\":2}", 0600);
	assert_int_equal(try_open(), -EPROTONOSUPPORT);
	put_file(DESCRIPTOR, good, 0600);
	assert_int_equal(try_open(), 0);
	for (int i = 0; i < 1000; i++) {
		char text[sizeof(good)];

		memcpy(text, good, sizeof(good));
		text[rand_r(&seed) % strlen(good)] ^= (char)(1 + rand_r(&seed) % 255);
		assert_true(disk_image_check_descriptor(SPAN(text, strlen(good)), NULL) < 0);
	}
}

static void holes_equal_zeros_and_nothing_else(UNUSED void **state)
{
	static const char zeros[8192];
	auto_close int a = content(MIB, "x"), b = content(MIB, "x");

	assert_int_equal(pwrite(b, zeros, sizeof(zeros), 5 * MIB), sizeof(zeros));
	assert_int_equal(disk_image_equal(a, b, NULL), 1);
	assert_int_equal(pwrite(b, "y", 1, 32 * MIB - 1), 1);
	assert_int_equal(disk_image_equal(a, b, NULL), 0);
	assert_int_equal(disk_image_equal(b, a, NULL), 0);
	assert_int_equal(ftruncate(b, 31 * MIB), 0);
	assert_int_equal(disk_image_equal(b, a, NULL), 0);
}

static void on_done(void *done, UNUSED int *fd, const struct error *failure)
{
	err = failure ? *failure : (struct error){ 0 };
	*(bool *)done = true;
}

/* With the text of the snapshot's copy, or NULL. Returns an errno. */
static int run_job(uint64_t claim_mib, const char *saved_text)
{
	auto_close int saved = saved_text ? content(0, saved_text) : -1;
	struct disk_image_job *job;
	bool done = false;

	assert_int_equal(
		disk_image_job_start(&(struct disk_image_order){ .claim = root.fd,
								 .claim_bytes = claim_mib * MIB,
								 .saved = saved,
								 .done = on_done,
								 .ctx = &done },
				     &job, NULL),
		0);
	loop_run_until(&done);
	disk_image_job_free(job);
	loop_settle();
	return err.code;
}

static void a_snapshot_fills_only_an_empty_claim(UNUSED void **state)
{
	assert_int_equal(run_job(31, "parent"), ENOSPC);
	assert_int_equal(run_job(32, "parent"), 0);
	assert_int_equal(run_job(64, "parent"), 0);
	assert_int_equal(run_job(32, "another"), ESTALE);
	assert_image_starts("parent");
}

static void an_image_grows_with_its_claim_and_never_shrinks(UNUSED void **state)
{
	struct stat st;

	assert_int_equal(run_job(0, NULL), EAGAIN);
	assert_int_equal(run_job(15, NULL), ENOSPC);
	assert_int_equal(create("data"), 0);
	assert_int_equal(run_job(48, NULL), 0);
	assert_int_equal(run_job(16, NULL), 0);
	assert_int_equal(stat(IMAGE, &st), 0);
	assert_int_equal(st.st_size, 48 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(an_image_is_sparse_and_has_one_user),
		scratch_test(no_ordinary_file_is_hidden),
		scratch_test(an_image_is_never_replaced),
		scratch_test(a_failed_creation_leaves_nothing),
		scratch_test(a_killed_creation_is_begun_again),
		scratch_test(no_link_is_followed),
		scratch_test(only_a_known_descriptor_passes),
		scratch_test(holes_equal_zeros_and_nothing_else),
		scratch_test(a_snapshot_fills_only_an_empty_claim),
		scratch_test(an_image_grows_with_its_claim_and_never_shrinks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
