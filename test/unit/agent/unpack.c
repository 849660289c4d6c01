#include "agent/session/unpack.h"

#include "agent/session/files.h"
#include "test/unit/agent/task_rig.h"
#include "test/unit/agent/untar_oracle.h"

#include <archive.h>
#include <archive_entry.h>

#define TEN "0123456789"
#define LONG_NAME TEN TEN TEN TEN TEN TEN "/" TEN TEN TEN TEN TEN TEN
#define INTO_ROOT "{'path':'root'}"

static struct untar_member member;

static void add(struct buf *tar, char type, const char *path, const char *text)
{
	struct tar_entry entry = { type, path, .mode = 06755, .mtime = 1000 };

	if (type == REGTYPE)
		entry.size = strlen(text);
	else
		entry.link = text;
	assert_int_equal(tar_add_header(tar, &entry), 0);
	buf_append(tar, SPAN(text, entry.size));
	buf_append(tar, tar_padding(entry.size));
}

static int unpack(struct buf *tar, const char *fields)
{
	int code;

	buf_append(tar, tar_trailer());
	code = rig_feed(unpack_archive, fields, buf_span(tar));
	buf_done(tar);
	return code;
}

static void add_by_libarchive(struct archive *writer, const char *path, mode_t mode)
{
	struct archive_entry *entry = archive_entry_new();

	archive_entry_set_pathname(entry, path);
	archive_entry_set_mode(entry, mode);
	archive_entry_set_mtime(entry, 1000, 5);
	archive_entry_set_size(entry, S_ISREG(mode) ? 2 : 0);
	if (S_ISLNK(mode))
		archive_entry_set_symlink(entry, "a");
	assert_int_equal(archive_write_header(writer, entry), ARCHIVE_OK);
	archive_write_data(writer, "hi", archive_entry_size(entry));
	archive_entry_free(entry);
}

static void reads_each_format_of_libarchive(UNUSED void **state)
{
	static const char *const formats[] = { "pax", "gnutar", "ustar" };
	static uint8_t bytes[1 << 15];

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		struct archive *writer = archive_write_new();
		struct stat st;
		size_t len;

		archive_write_set_format_by_name(writer, formats[i]);
		archive_write_open_memory(writer, bytes, sizeof(bytes), &len);
		add_by_libarchive(writer, ".", S_IFDIR | 0550);
		add_by_libarchive(writer, "./a", S_IFREG | 04755);
		add_by_libarchive(writer, "link", S_IFLNK | 0777);
		add_by_libarchive(writer, LONG_NAME, S_IFREG | 0600);
		archive_write_free(writer);
		assert_int_equal(rig_feed(unpack_archive, "{'path':'x/y'}", SPAN(bytes, len)), 0);
		assert_content("x/y/link", "hi");
		assert_content("x/y/" LONG_NAME, "hi");
		assert_int_equal(mode_of("x/y/a"), S_IFREG | 0755);
		assert_int_equal(stat("x/y", &st), 0);
		assert_true(st.st_mode == (S_IFDIR | 0550) && st.st_mtime == 1000);
		assert_int_equal(fs_remove_tree(AT_FDCWD, "x", NULL), 0);
	}
}

static void copy(const char *from, const char *to)
{
	auto_buf struct buf tar = { 0 };

	assert_int_equal(rig_run(files_pack, from), 0);
	assert_true(untar_checked(buf_span(&rig.data), &member) > 0);
	assert_string_equal(member.path, "");
	buf_append(&tar, buf_span(&rig.data));
	assert_int_equal(rig_feed(unpack_archive, to, buf_span(&tar)), 0);
}

static void takes_back_what_pack_made(UNUSED void **state)
{
	auto_close int fd = open("root/holes", O_RDWR | O_CREAT, 0644), copied = -1;
	struct stat st;
	char byte;

	assert_int_equal(pwrite(fd, "x", 1, 40 << 20) | ftruncate(fd, 64 << 20), 1);
	put_file("root/\xff", "text", 0640);
	assert_int_equal(link("root/\xff", "root/twin") | mkfifo("root/fifo", 0600), 0);
	copy(INTO_ROOT, "{'path':'outside'}");
	assert_content("outside/\xff", "text");
	assert_true(stat("outside/twin", &st) == 0 && st.st_nlink == 2);
	assert_int_equal(mode_of("outside/fifo"), S_IFIFO | 0600);
	copied = open("outside/holes", O_RDONLY);
	assert_true(fstat(copied, &st) == 0 && st.st_size == 64 << 20 && st.st_blocks < 4096);
	assert_true(pread(copied, &byte, 1, 40 << 20) == 1 && byte == 'x');

	copy("{'path':'root/twin'}", "{'path':'new/name'}");
	assert_content("new/name", "text");
	assert_int_equal(mode_of("new/name"), S_IFREG | 0640);
}

static void nothing_lands_outside_the_top(UNUSED void **state)
{
	struct buf tar = { 0 };

	put_file("kept", "old", 0644);
	add(&tar, REGTYPE, "a/../../outside/x", "x");
	assert_int_equal(unpack(&tar, INTO_ROOT), EINVAL);
	add(&tar, SYMTYPE, "link", "../outside");
	add(&tar, REGTYPE, "link/x", "x");
	assert_int_equal(unpack(&tar, INTO_ROOT), EINVAL);
	add(&tar, LNKTYPE, "twin", "../kept");
	assert_int_equal(unpack(&tar, INTO_ROOT), EINVAL);
	add(&tar, SYMTYPE, "file", "../kept");
	add(&tar, REGTYPE, "file", "new");
	assert_int_equal(unpack(&tar, INTO_ROOT), 0);
	assert_content("root/file", "new");
	assert_content("kept", "old");
	assert_outside_untouched();
}

static void a_short_or_damaged_archive_spoils_no_file(UNUSED void **state)
{
	auto_buf struct buf tar = { 0 };

	put_file("root/a", "old", 0644);
	add(&tar, REGTYPE, "a", "new");
	assert_int_equal(rig_feed(unpack_archive, INTO_ROOT, SPAN(tar.data, TAR_BLOCK + 1)),
			 EBADMSG);
	tar.data[1]++;
	assert_int_equal(unpack(&tar, INTO_ROOT), EBADMSG);
	assert_content("root/a", "old");
	assert_int_equal(count_names("root"), 1);
}

static void changed_headers_are_refused_or_sound(UNUSED void **state)
{
	static const uint8_t alphabet[] = "0019./\n =x5L\x80";
	const struct tar_extent extents[] = { { 512, 512 }, { 4096, 7 } };
	struct tar_entry entry = { REGTYPE, "a/b.c/" LONG_NAME, .size = 9000, .extents = extents,
				   .n_extents = ARRAY_SIZE(extents) };
	auto_buf struct buf tar = { 0 };
	unsigned seed = 1, accepted = 0;

	assert_int_equal(tar_add_header(&tar, &entry), 0);
	for (int round = 0; round < 3000; round++) {
		auto_free uint8_t *bytes = malloc(tar.len);

		memcpy(bytes, tar.data, tar.len);
		for (int i = 0; i < 3; i++)
			bytes[rand_r(&seed) % 4 * TAR_BLOCK + rand_r(&seed) % 200] =
				alphabet[rand_r(&seed) % sizeof(alphabet)];
		mend_checksums(bytes, tar.len);
		accepted += untar_checked(SPAN(bytes, tar.len), &member) > 0;
	}
	assert_in_range(accepted, 300, 2700);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(reads_each_format_of_libarchive),
		rig_test(takes_back_what_pack_made),
		rig_test(nothing_lands_outside_the_top),
		rig_test(a_short_or_damaged_archive_spoils_no_file),
		cmocka_unit_test(changed_headers_are_refused_or_sound),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
