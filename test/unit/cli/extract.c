#include "cli/copy/copy.h"
#include "cli/copy/pack.h"
#include "lib/tar.h"
#include "test/unit/cli/extracting.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MTIME 1000000000
#define TOP                                \
	{                                  \
		DIRTYPE, ".", .mode = 0755 \
	}
#define DIRECTORY(name)                     \
	{                                   \
		DIRTYPE, name, .mode = 0755 \
	}
#define REGULAR(name)                                  \
	{                                              \
		REGTYPE, name, .mode = 0644, .size = 3 \
	}
#define LINK(kind, name, to)                 \
	{                                    \
		kind, name, to, .mode = 0777 \
	}
#define EXTRACT(site, outside_links, ...) \
	extract_entries(site, outside_links, (const struct tar_entry[]){ __VA_ARGS__, { 0 } })

static void add(struct buf *tar, struct tar_entry entry)
{
	entry.mtime = MTIME;
	assert_int_equal(tar_add_header(tar, &entry), 0);
	for (uint64_t i = 0; i < tar_content_size(&entry); i++)
		buf_append(tar, span_from("x"));
	buf_append(tar, tar_padding(tar_content_size(&entry)));
}

static int extract_entries(const struct site *site, bool outside_links,
			   const struct tar_entry *entries)
{
	auto_buf struct buf tar = { 0 };
	int r;

	for (; entries->type; entries++)
		add(&tar, *entries);
	buf_append(&tar, tar_trailer());
	r = site_extract(site, buf_span(&tar), ".", outside_links, NULL);
	assert_true(site_is_safe(site));
	return r;
}

/* All zeros if there is none. */
static struct stat look(const struct site *site, const char *path)
{
	struct stat st = { 0 };

	fstatat(site->target, path, &st, AT_SYMLINK_NOFOLLOW);
	return st;
}

static void modes_times_links_and_holes_are_kept(UNUSED void **state)
{
	static const struct tar_extent middle = { 1 << 20, TAR_BLOCK };
	auto_site struct site site;

	site_init(&site);
	assert_int_equal(EXTRACT(&site, false, { DIRTYPE, ".", .mode = 0777 },
				 { DIRTYPE, "./d", .mode = 02050 },
				 { REGTYPE, "./d/f", .mode = 06777, .size = 3 },
				 LINK(SYMTYPE, "./d/l", "../h"), LINK(LNKTYPE, "./h", "./d/f"),
				 { CHRTYPE, "./null", .major = 1, .minor = 3 },
				 { FIFOTYPE, "./pipe", .mode = 0600 },
				 { REGTYPE, "./holes", .size = 2 << 20, .extents = &middle,
				   .n_extents = 1 }),
			 0);
	assert_int_equal(look(&site, ".").st_mode, S_IFDIR | 0755);
	assert_int_equal(look(&site, "d").st_mode, S_IFDIR | 0750);
	assert_int_equal(look(&site, "d").st_mtime, MTIME);
	assert_int_equal(look(&site, "d/f").st_mode, S_IFREG | 0755);
	assert_int_equal(look(&site, "d/f").st_mtime, MTIME);
	assert_int_equal(look(&site, "d/f").st_ino, look(&site, "h").st_ino);
	assert_true(S_ISLNK(look(&site, "d/l").st_mode));
	assert_int_equal(look(&site, "holes").st_size, 2 << 20);
	assert_true(look(&site, "holes").st_blocks < 1024);
	assert_int_equal(count_names(site.target, "."), 4);
}

static void no_name_leads_out(UNUSED void **state)
{
	static const char *const names[] = { "../new",	 "./../../../new",
					     "/new",	 "./d/../../new",
					     "./d//new", "./d/..",
					     "./e/new",	 ".",
					     "./d" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		auto_site struct site site;

		site_init(&site);
		assert_int_equal(EXTRACT(&site, true, TOP, DIRECTORY("./d"), REGULAR(names[i])),
				 -EBADMSG);
		assert_int_equal(count_names(site.target, "."), 1);
	}
}

static void nothing_is_written_through_a_link(UNUSED void **state)
{
	auto_free char *outside = NULL, *secret = NULL;
	auto_site struct site site;

	site_init(&site);
	outside = text_format("%s/outside", site.path);
	secret = text_format("%s/" SECRET, outside);
	assert_int_equal(
		EXTRACT(&site, true, TOP, LINK(SYMTYPE, "./l", outside), REGULAR("./l/new")),
		-EBADMSG);
	assert_int_equal(EXTRACT(&site, true, TOP, LINK(SYMTYPE, "./l", secret), REGULAR("./l")),
			 -EBADMSG);
	assert_int_equal(EXTRACT(&site, true, TOP, LINK(SYMTYPE, "./l", outside), DIRECTORY("./l")),
			 -EBADMSG);
	assert_int_equal(EXTRACT(&site, true, LINK(SYMTYPE, ".", outside)), -EINVAL);
	assert_int_equal(
		EXTRACT(&site, true, TOP, DIRECTORY("./planted"), REGULAR("./planted/new")),
		-ENOTDIR);

	assert_int_equal(symlinkat(secret, site.target, "soft"), 0);
	assert_int_equal(EXTRACT(&site, true, TOP, REGULAR("./soft")), 0);
	assert_true(S_ISREG(look(&site, "soft").st_mode));
}

static void a_hard_link_reaches_only_the_copy(UNUSED void **state)
{
	auto_free char *outside = NULL;
	auto_site struct site site;

	site_init(&site);
	outside = text_format("%s/outside", site.path);
	assert_int_equal(
		EXTRACT(&site, true, TOP, LINK(LNKTYPE, "./h", "../../../outside/" SECRET)),
		-EBADMSG);
	assert_int_equal(fs_replace(site.target, "mine", span_from("x"), 0600, NULL), 0);
	assert_int_equal(EXTRACT(&site, true, TOP, LINK(SYMTYPE, "./l", outside),
				 LINK(LNKTYPE, "./a", "./l/" SECRET), LINK(LNKTYPE, "./b", "./l"),
				 LINK(LNKTYPE, "./c", "./mine")),
			 0);
	assert_int_equal(count_names(site.target, "."), 3);
}

static void links_that_lead_out_are_left_out(UNUSED void **state)
{
	static const struct {
		const char *target;
		bool kept;
	} cases[] = {
		{ "f", true },		{ "../f", true },      { "./../d/./f", true },
		{ "..", true },		{ "...", true },       { "/etc", false },
		{ "../..", false },	{ "..//../f", false }, { "up/..", false },
		{ "./../../f", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_site struct site site;

		site_init(&site);
		assert_int_equal(EXTRACT(&site, false, TOP, DIRECTORY("./d"),
					 LINK(SYMTYPE, "./d/l", cases[i].target)),
				 0);
		assert_int_equal(S_ISLNK(look(&site, "d/l").st_mode), cases[i].kept);
	}
}

static void a_failure_changes_nothing(UNUSED void **state)
{
	auto_buf struct buf tar = { 0 };
	auto_site struct site site;

	site_init(&site);
	assert_int_equal(fs_replace(site.target, "good", span_from("content"), 0600, NULL), 0);
	add(&tar, (struct tar_entry)TOP);
	add(&tar, (struct tar_entry)REGULAR("./good"));
	buf_append(&tar, tar_trailer());
	for (size_t len = 0; len < tar.len; len += TAR_BLOCK / 2)
		assert_int_equal(site_extract(&site, SPAN(tar.data, len), ".", false, NULL),
				 -EBADMSG);
	/* In whichever order the names are met. */
	for (char name[] = "./a"; name[2] <= 'h'; name[2]++) {
		assert_int_equal(mkdirat(site.target, name, 0755), 0);
		assert_int_equal(EXTRACT(&site, false, TOP, REGULAR(name), REGULAR("./good")),
				 -EISDIR);
		assert_int_equal(EXTRACT(&site, false, TOP, REGULAR("./good"), REGULAR(name)),
				 -EISDIR);
	}
	assert_int_equal(look(&site, "good").st_size, strlen("content"));
}

static void size_count_and_depth_are_bounded(UNUSED void **state)
{
	static const struct tar_extent none = { 0 };
	auto_buf struct buf many = { 0 }, deep = { 0 }, path = { 0 };
	auto_site struct site site;
	struct error err;

	site_init(&site);
	assert_int_equal(
		EXTRACT(&site, false, TOP,
			{ REGTYPE, "./f", .size = 1ULL << 40, .extents = &none, .n_extents = 1 }),
		-EFBIG);
	add(&many, (struct tar_entry)TOP);
	for (int i = 0; i < 2000; i++)
		add(&many, (struct tar_entry){ .type = FIFOTYPE, .path = "./pipe" });
	assert_int_equal(site_extract(&site, buf_span(&many), ".", false, NULL), -EFBIG);
	for (int i = 0; i <= EXTRACT_MAX_DEPTH; i++) {
		buf_printf(&path, i ? "/d" : ".");
		add(&deep, (struct tar_entry)DIRECTORY((const char *)path.data));
	}
	assert_int_equal(site_extract(&site, buf_span(&deep), ".", false, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "too deep"));
	assert_int_equal(count_names(site.target, "."), 1);
}

/* Each archive meets what the earlier ones have left. */
static void no_sequence_of_archives_gets_out(UNUSED void **state)
{
	static const char *const names[] = {
		"./a",	       "./a",	"./b",	   "./planted",
		"./a/" SECRET, "./a/b", "./b/new", "./planted/" SECRET
	};
	static const char *const links[] = {
		"../outside",	    "../outside/" SECRET, "./a", "./a/" SECRET, "..",
		"../../../outside", "./planted/" SECRET
	};
	static const char types[] = { DIRTYPE, DIRTYPE, REGTYPE, SYMTYPE, SYMTYPE, LNKTYPE };
	unsigned seed = 1, successes = 0;

	for (int round = 0; round < 40; round++) {
		auto_site struct site site;

		site_init(&site);
		for (int archive = 0; archive < 8; archive++) {
			struct tar_entry *entries = (struct tar_entry[5]){ TOP };

			for (int i = 1 + rand_r(&seed) % 3; i > 0; i--)
				entries[i] = (struct tar_entry){
					types[rand_r(&seed) % ARRAY_SIZE(types)],
					names[rand_r(&seed) % ARRAY_SIZE(names)],
					links[rand_r(&seed) % ARRAY_SIZE(links)], .mode = 06777
				};
			successes += extract_entries(&site, true, entries) == 0;
		}
	}
	assert_true(successes > 20);
}

static void what_is_packed_comes_back(UNUSED void **state)
{
	char name[NAME_MAX] = "from/caf\xe9", copied[NAME_MAX];
	auto_buf struct buf tar = { 0 }, content = { 0 };
	auto_site struct site site;
	auto_close int fd = -1;

	site_init(&site);
	memset(name + strlen(name), 'n', 150);
	assert_int_equal(mkdirat(site.target, "from", 0750), 0);
	assert_int_equal(fs_replace(site.target, name, span_from("content"), 0640, NULL), 0);
	assert_int_equal(linkat(site.target, name, site.target, "from/twin", 0), 0);
	assert_int_equal(symlinkat("twin", site.target, "from/link"), 0);
	fd = openat(site.target, "from", O_RDONLY | O_CLOEXEC);
	assert_int_equal(pack(&(struct packing){ .write = write_piece, .sink = &tar }, fd, NULL),
			 0);
	assert_int_equal(site_extract(&site, buf_span(&tar), "copy", false, NULL), 0);

	text_print(copied, sizeof(copied), "copy%s", strchr(name, '/'));
	assert_int_equal(look(&site, "copy").st_mode, S_IFDIR | 0750);
	assert_int_equal(look(&site, copied).st_mode, S_IFREG | 0640);
	assert_int_equal(look(&site, copied).st_ino, look(&site, "copy/twin").st_ino);
	assert_int_equal(fs_read(site.target, "copy/link", 100, &content, NULL), 0);
	assert_string_equal(content.data, "content");
}

static void a_source_is_named_as_by_cp(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "a/b", "b" }, { "a/b//", "b" }, { "a/.", "" },  { "a/../", "" },
		{ "/", "" },	{ "~", "" },	  { ".a", ".a" }, { "...", "..." },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_true(span_equal(copy_name(cases[i][0]), span_from(cases[i][1])));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(modes_times_links_and_holes_are_kept),
		cmocka_unit_test(no_name_leads_out),
		cmocka_unit_test(nothing_is_written_through_a_link),
		cmocka_unit_test(a_hard_link_reaches_only_the_copy),
		cmocka_unit_test(links_that_lead_out_are_left_out),
		cmocka_unit_test(a_failure_changes_nothing),
		cmocka_unit_test(size_count_and_depth_are_bounded),
		cmocka_unit_test(no_sequence_of_archives_gets_out),
		cmocka_unit_test(what_is_packed_comes_back),
		cmocka_unit_test(a_source_is_named_as_by_cp),
	};

	umask(022);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
