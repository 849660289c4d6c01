#include "node/bucket/manifest.h"

#include "lib/fs.h"
#include "lib/snapshot.h"
#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <cmocka.h>

#define FIXTURE "test/fixtures/snapshot-v1/snapshot"
#define GIB (1LL << 30)

static char directory[32];
static int top;

static int enter(UNUSED void **state)
{
	strcpy(directory, "/tmp/sunaba-manifest-XXXXXX");
	top = mkdtemp(directory) ? open(directory, O_RDONLY | O_CLOEXEC) : -1;
	return top < 0 ? -1 : 0;
}

static int leave(UNUSED void **state)
{
	close_fd(&top);
	return fs_remove_tree(AT_FDCWD, directory, NULL);
}

static void put(const char *name, off_t size, off_t offset, struct span data)
{
	auto_close int fd = -1;

	fchmodat(top, name, 0600, 0);
	fd = openat(top, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(pwrite(fd, data.ptr, data.len, offset), data.len);
	assert_int_equal(ftruncate(fd, size), 0);
}

static json_t *seal(void)
{
	char sealed[DIGEST_SIZE], loaded[DIGEST_SIZE];
	auto_json json_t *head = json_pack("{ss}", "id", "1");
	json_t *manifest = NULL;

	assert_int_equal(manifest_seal(directory, head, sealed, NULL), 0);
	assert_int_equal(manifest_load(directory, &manifest, loaded, NULL), 0);
	assert_string_equal(sealed, loaded);
	return manifest;
}

static void assert_refused(const json_t *manifest, const char *cause)
{
	struct error err;

	assert_int_equal(manifest_verify(directory, manifest, &err), -EBADMSG);
	assert_non_null(strstr(err.message, cause));
}

static void sealing_counts_only_a_snapshots_own_data(UNUSED void **state)
{
	auto_json json_t *manifest = NULL;
	struct stat st;

	put("memory", 64 * GIB, 5 * GIB + SPARSE_BLOCK - 1, span_from("ab"));
	put("image-1", 9, 0, span_from("an image"));
	put("disk", 0, 0, span_from(""));
	manifest = seal();
	assert_string_equal(json_text(manifest, "id"), "1");
	assert_int_equal(json_int(manifest, "sizeBytes"), 2 * SPARSE_BLOCK);
	assert_int_equal(json_object_size(json_at(manifest, "files")), 3);
	assert_int_equal(fstatat(top, "memory", &st, 0), 0);
	assert_int_equal(st.st_mode & ALLPERMS, 0444);
	assert_int_equal(manifest_verify(directory, manifest, NULL), 0);
}

static void a_digest_does_not_depend_on_where_the_holes_are(UNUSED void **state)
{
	static uint8_t content[150 * SPARSE_BLOCK], records[150 * SPARSE_RECORD];
	unsigned seed = 1;

	for (int round = 0; round < 20; round++) {
		off_t size = 1 + rand_r(&seed) % sizeof(content);
		struct sparse_summary dense, holed;
		auto_close int in = -1, out = -1;
		struct sparse_reader reader;
		int count;

		memset(content, 0, sizeof(content));
		for (int i = 0; i < round * round; i++)
			content[rand_r(&seed) % size] = 1;
		unlinkat(top, "holed", 0);
		put("dense", size, 0, SPAN(content, size));
		put("holed", size, 0, span_from(""));
		in = openat(top, "dense", O_RDONLY | O_CLOEXEC);
		out = openat(top, "holed", O_RDWR | O_CLOEXEC);
		reader = (struct sparse_reader){ .fd = in, .size = size };
		while ((count = sparse_read(&reader, records, 1 + rand_r(&seed) % 150)) > 0)
			assert_int_equal(sparse_write(out, size,
						      SPAN(records, (size_t)count * SPARSE_RECORD)),
					 0);
		assert_int_equal(sparse_summarize(in, size, &dense), 0);
		assert_int_equal(sparse_summarize(out, size, &holed), 0);
		assert_string_equal(dense.digest, holed.digest);
		assert_int_equal(pread(out, records, sizeof(records), 0), size);
		assert_memory_equal(records, content, size);
	}
}

static void records_out_of_place_are_refused(UNUSED void **state)
{
	static uint8_t records[2 * SPARSE_RECORD];
	struct span both = SPAN(records, sizeof(records));

	assert_false(sparse_is_valid(both, GIB));
	records[SPARSE_RECORD + 6] = SPARSE_BLOCK >> 8;
	assert_true(sparse_is_valid(both, SPARSE_BLOCK + 1));
	assert_false(sparse_is_valid(both, SPARSE_BLOCK));
	assert_false(sparse_is_valid(SPAN(records, sizeof(records) - 1), GIB));
	records[7] = 1;
	assert_int_equal(sparse_write(-1, GIB, both), -EBADMSG);
}

static void verifying_names_the_file_and_the_damage(UNUSED void **state)
{
	auto_json json_t *manifest = NULL;

	put("memory", GIB, 0, span_from("x"));
	manifest = seal();
	put("memory", GIB, GIB - 1, span_from("y"));
	assert_refused(manifest, "memory is altered");
	put("memory", GIB - 1, 0, span_from("x"));
	assert_refused(manifest, "memory is truncated");
	put("memory", GIB, 0, span_from("x"));
	assert_int_equal(manifest_verify(directory, manifest, NULL), 0);
	put("memory", GIB, 0, SPAN("", 1));
	put("memory", GIB, SPARSE_BLOCK, span_from("x"));
	assert_refused(manifest, "memory is altered");
	unlinkat(top, "memory", 0);
	assert_refused(manifest, "memory is missing");
}

static void an_image_is_hashed_once_but_always_verified(UNUSED void **state)
{
	auto_json json_t *first = NULL, *second = NULL, *third = NULL;
	struct stat st;

	if (fsetxattr(top, "user.probe", "1", 1, 0) < 0 || geteuid() != 0) {
		print_message("it needs root, and extended attributes in /tmp\n");
		skip();
	}
	put("image-1", 3, 0, span_from("old"));
	first = seal();
	assert_int_equal(fstatat(top, "image-1", &st, 0), 0);
	put("image-1", 3, 0, span_from("new"));
	utimensat(top, "image-1", (struct timespec[]){ st.st_atim, st.st_mtim }, 0);
	second = seal();
	assert_true(json_equal(first, second));
	assert_refused(second, "image-1 is altered");

	st.st_mtim.tv_sec++;
	utimensat(top, "image-1", (struct timespec[]){ st.st_atim, st.st_mtim }, 0);
	third = seal();
	assert_int_equal(manifest_verify(directory, third, NULL), 0);
}

static void only_regular_files_are_sealed(UNUSED void **state)
{
	char digest[DIGEST_SIZE];

	put("disk", 1, 0, span_from("x"));
	assert_int_equal(symlinkat("disk", top, "memory"), 0);
	assert_true(manifest_seal(directory, NULL, digest, NULL) < 0);
	assert_int_equal(faccessat(top, SNAPSHOT_MANIFEST, F_OK, 0), -1);
}

static void a_file_is_sealed_only_after_its_last_writer(UNUSED void **state)
{
	int fd = openat(top, "disk", O_WRONLY | O_CREAT | O_CLOEXEC, 0600), status;
	auto_json json_t *manifest = NULL;
	pid_t writer = fork();

	if (writer == 0) {
		usleep(200 * 1000);
		_exit(write(fd, "late", 4) != 4);
	}
	close(fd);
	manifest = seal();
	assert_int_equal(waitpid(writer, &status, 0), writer);
	assert_int_equal(status, 0);
	assert_int_equal(manifest_verify(directory, manifest, NULL), 0);
}

static int parse(int version, const char *name, json_int_t size, json_int_t blocks)
{
	auto_free char *text = text_format(
		"{\"version\":%d,\"sizeBytes\":0,\"files\":{\"%s\":{\"size\":%lld,\"blocks\":%lld,"
		"\"digest\":\"%064d\"}}}",
		version, name, size, blocks, 0);
	auto_json json_t *manifest = NULL;

	assert_int_equal(manifest_parse(SPAN(text, strlen(text) - 1), &manifest, NULL), -EBADMSG);
	return manifest_parse(span_from(text), &manifest, NULL);
}

static void a_later_or_malformed_manifest_is_refused(UNUSED void **state)
{
	static const char *const names[] = { "", "..", "../a", "a/b", "/a", SNAPSHOT_MANIFEST };

	assert_int_equal(parse(1, "disk", 1, 1), 0);
	assert_int_equal(parse(SNAPSHOT_VERSION + 1, "disk", 1, 1), -EPROTONOSUPPORT);
	assert_int_equal(parse(0, "disk", 1, 1), -EBADMSG);
	assert_int_equal(parse(1, "disk", -1, 0), -EBADMSG);
	assert_int_equal(parse(1, "disk", 1, 2), -EBADMSG);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_int_equal(parse(1, names[i], 1, 1), -EBADMSG);
}

static void the_first_release_of_the_format_still_verifies(UNUSED void **state)
{
	auto_json json_t *manifest = NULL;
	char digest[DIGEST_SIZE];

	assert_int_equal(manifest_load(FIXTURE, &manifest, digest, NULL), 0);
	assert_int_equal(json_object_size(json_at(manifest, "files")), 6);
	assert_int_equal(manifest_verify(FIXTURE, manifest, NULL), 0);
}

#define in_directory(test) cmocka_unit_test_setup_teardown(test, enter, leave)

int main(void)
{
	const struct CMUnitTest tests[] = {
		in_directory(sealing_counts_only_a_snapshots_own_data),
		in_directory(a_digest_does_not_depend_on_where_the_holes_are),
		cmocka_unit_test(records_out_of_place_are_refused),
		in_directory(verifying_names_the_file_and_the_damage),
		in_directory(an_image_is_hashed_once_but_always_verified),
		in_directory(only_regular_files_are_sealed),
		in_directory(a_file_is_sealed_only_after_its_last_writer),
		cmocka_unit_test(a_later_or_malformed_manifest_is_refused),
		cmocka_unit_test(the_first_release_of_the_format_still_verifies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
