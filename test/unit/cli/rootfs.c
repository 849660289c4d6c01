#include "lib/tar.h"
#include "lib/text.h"
#include "test/unit/cli/copying.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEN "0123456789"
#define LONG TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN
#define ENTRY(kind, name, ...)                              \
	{                                                   \
		.type = (kind), .path = (name), __VA_ARGS__ \
	}
#define MAX_ENTRIES 16

static struct error err;

static void pack(const struct tar_entry *entry, struct buf *out)
{
	for (; entry->path; entry++) {
		uint64_t size = tar_content_size(entry);

		assert_int_equal(tar_add_header(out, entry), 0);
		for (uint64_t i = 0; i < size; i++)
			buf_append_be(out, 1, 'a' + i % 26);
		buf_append(out, tar_padding(size));
	}
	buf_append(out, tar_trailer());
}

static void pack_sample(struct buf *out)
{
	static const struct tar_extent extents[] = { { 512, 1024 }, { 1ULL << 33, 3 } };
	auto_buf struct buf xattrs = { 0 };

	assert_int_equal(tar_add_xattr(&xattrs, "security.capability", SPAN("\1\0\n=\xff", 5)), 0);
	pack(
		(const struct tar_entry[MAX_ENTRIES]){
			ENTRY(DIRTYPE, "a", .mode = 01777, .mtime = -1),
			ENTRY(REGTYPE, "a/" LONG "e\xcc\x81", .size = 700, .uid = 3000000),
			ENTRY(REGTYPE, "a/" LONG "\xe9", .xattrs = buf_span(&xattrs)),
			ENTRY(LNKTYPE, "a.b", .link = "a/" LONG "\xe9"),
			ENTRY(SYMTYPE, "b", .link = "/../" LONG "\xc3\xa9"),
			ENTRY(CHRTYPE, "c\xe9", .major = 1, .minor = 3),
			ENTRY(FIFOTYPE, "d", .mtime = 1LL << 34),
			ENTRY(REGTYPE, "e\xe9", .size = (1ULL << 33) + 3, .extents = extents,
			      .n_extents = 2),
			ENTRY(REGTYPE, "f\xc3\xa9", .size = 1 << 20, .extents = extents,
			      .n_extents = 1),
			ENTRY(REGTYPE, "g", .size = 1 << 20, .extents = extents),
		},
		out);
}

static void assert_refused(struct span tar, int code, const char *cause)
{
	auto_buf struct buf out = { 0 };

	assert_int_equal(copy_in_pieces(tar, 4096, &out, &err), code);
	if (!strstr(err.message, cause))
		fail_msg("\"%s\" lacks \"%s\"", err.message, cause);
}

static void the_agents_archive_passes_unchanged(UNUSED void **state)
{
	auto_buf struct buf tar = { 0 };
	unsigned seed = 1;

	pack_sample(&tar);
	for (int round = 0; round < 30; round++) {
		auto_buf struct buf out = { 0 };

		if (copy_in_pieces(buf_span(&tar), 1 + rand_r(&seed) % 2000, &out, &err) < 0)
			fail_msg("%s", err.message);
		assert_int_equal(out.len, tar.len);
		assert_memory_equal(out.data, tar.data, tar.len);
	}
}

static void an_archive_that_is_cut_anywhere_is_refused(UNUSED void **state)
{
	auto_buf struct buf tar = { 0 };

	pack_sample(&tar);
	for (size_t len = 0; len < tar.len; len += TAR_BLOCK / 2)
		assert_refused(SPAN(tar.data, len), -EBADMSG, "cut short");
}

static void nothing_leads_out_of_the_tree(UNUSED void **state)
{
	static const struct {
		const char *cause;
		struct tar_entry entries[4];
	} cases[] = {
		{ "plain", { ENTRY(REGTYPE, "/a") } },
		{ "plain", { ENTRY(DIRTYPE, "..") } },
		{ "plain", { ENTRY(DIRTYPE, "a"), ENTRY(DIRTYPE, "a/..") } },
		{ "plain", { ENTRY(REGTYPE, LONG LONG LONG) } },
		{ "directories", { ENTRY(SYMTYPE, "a", .link = "/"), ENTRY(REGTYPE, "a/b") } },
		{ "directories", { ENTRY(DIRTYPE, "a"), ENTRY(REGTYPE, "a/b/c") } },
		{ "repeated", { ENTRY(SYMTYPE, "a", .link = "/"), ENTRY(DIRTYPE, "a") } },
		{ "order",
		  { ENTRY(SYMTYPE, "a", .link = "/"), ENTRY(DIRTYPE, "b"), ENTRY(REGTYPE, "a") } },
		{ "hard link", { ENTRY(LNKTYPE, "b", .link = "../a") } },
		{ "hard link", { ENTRY(LNKTYPE, "b", .link = "c") } },
		{ "hard link",
		  { ENTRY(SYMTYPE, "a", .link = "/"), ENTRY(LNKTYPE, "b", .link = "a/c") } },
		{ "hard link",
		  { ENTRY(SYMTYPE, "a", .link = "/c"), ENTRY(LNKTYPE, "b", .link = "a") } },
		{ "impossible", { ENTRY(REGTYPE, "a", .uid = UINT32_MAX) } },
		{ "deletion", { ENTRY(REGTYPE, ".wh.a") } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_buf struct buf tar = { 0 };

		pack(cases[i].entries, &tar);
		assert_refused(buf_span(&tar), -EBADMSG, cases[i].cause);
	}
}

static void sizes_are_bounded(UNUSED void **state)
{
	static const struct tar_extent none[1];
	auto_buf struct buf hollow = { 0 }, heavy = { 0 }, xattrs = { 0 }, endless = { 0 };

	pack((const struct tar_entry[2]){ ENTRY(REGTYPE, "a", .size = 1ULL << 40,
						.extents = none) },
	     &hollow);
	assert_refused(buf_span(&hollow), -EFBIG, "passes");

	/* Each of these extended headers is within libarchive's own limit. */
	while (xattrs.len < 600 << 10)
		tar_add_xattr(&xattrs, "user.a", tar_trailer());
	for (int i = 0; i < 2; i++) {
		tar_add_header(&heavy,
			       &(struct tar_entry)ENTRY(REGTYPE, "a", .xattrs = buf_span(&xattrs)));
		heavy.len -= TAR_BLOCK;
	}
	assert_refused(buf_span(&heavy), -EBADMSG, "header of over 1 MiB");

	for (int i = 0; i < 20; i++)
		buf_append(&endless, tar_trailer());
	assert_refused(buf_span(&endless), -EBADMSG, "after its end");
}

static void extents_must_be_whole_blocks(UNUSED void **state)
{
	static const struct tar_extent cases[][2] = { { { 0, 1 }, { 512, 1 } },
						      { { 512, 512 }, { 0, 512 } },
						      { { 1, 1 } },
						      { { 0, 4097 } } };
	auto_buf struct buf out = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(tar_add_header(&out, &(struct tar_entry)ENTRY(
							      REGTYPE, "a", .size = 4096,
							      .extents = cases[i], .n_extents = 2)),
				 -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_agents_archive_passes_unchanged),
		cmocka_unit_test(an_archive_that_is_cut_anywhere_is_refused),
		cmocka_unit_test(nothing_leads_out_of_the_tree),
		cmocka_unit_test(sizes_are_bounded),
		cmocka_unit_test(extents_must_be_whole_blocks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
