#include "agent/underlay.h"

#include "agent/trust.h"
#include "test/unit/agent/scratch.h"

#include <stdio.h>
#include <sys/xattr.h>

#define PEM "-----BEGIN CERTIFICATE-----\nours\n-----END CERTIFICATE-----\n"

static void put_usual_image(void)
{
	assert_int_equal(trust_set_roots(PEM, NULL), 0);
	put_dir("root/etc/ssl/certs");
	put_dir("root/usr/local");
	put_file("root" TRUST_BUNDLE, "image", 0640);
}

static void assert_no_layer(void)
{
	assert_false(underlay_make("root", "layer"));
	assert_int_equal(mode_of("layer"), 0);
}

static void it_covers_the_image_with_its_like(UNUSED void **state)
{
	const struct timespec times[] = { { 1000, 0 }, { 2000, 0 } };
	struct stat st;

	put_usual_image();
	assert_int_equal(chmod("root/usr/local", 02775), 0);
	assert_int_equal(utimensat(AT_FDCWD, "root/usr", times, 0), 0);
	assert_true(underlay_make("root", "layer"));

	assert_content("layer" TRUST_BUNDLE, "image\n" PEM);
	assert_content("layer" TRUST_ANCHOR, "\n" PEM);
	assert_content("root" TRUST_BUNDLE, "image");
	assert_int_equal(mode_of("layer" TRUST_BUNDLE), S_IFREG | 0640);
	assert_int_equal(mode_of("layer/usr/local"), S_IFDIR | 02775);
	assert_int_equal(mode_of("layer/usr/local/share"), S_IFDIR | 0755);
	assert_int_equal(stat("layer/usr", &st), 0);
	assert_int_equal(st.st_mtime, 2000);
}

static void only_missing_mount_points_are_added(UNUSED void **state)
{
	put_usual_image();
	put_file("root/etc/hostname", "own", 0644);
	put_link("root/etc/resolv.conf", "../run/resolv.conf");
	assert_true(underlay_make("root", "layer"));
	assert_content("layer/etc/hosts", "");
	assert_int_equal(mode_of("layer/etc/hostname"), 0);
	assert_int_equal(mode_of("layer/etc/resolv.conf"), 0);
}

static void an_image_without_a_bundle_gets_none(UNUSED void **state)
{
	put_usual_image();
	assert_int_equal(unlink("root" TRUST_BUNDLE), 0);
	assert_no_layer();
}

static void a_link_is_never_covered(UNUSED void **state)
{
	put_usual_image();
	put_link("root/usr/local/share", "../../../outside");
	assert_no_layer();

	assert_int_equal(unlink("root/usr/local/share"), 0);
	assert_int_equal(rename("root" TRUST_BUNDLE, "root/etc/ssl/certs/real"), 0);
	put_link("root" TRUST_BUNDLE, "real");
	assert_no_layer();
	assert_outside_untouched();
}

static void attributes_are_never_covered(UNUSED void **state)
{
	put_usual_image();
	if (setxattr("root/etc/ssl", "user.mark", "", 0, 0) < 0) {
		print_message("this filesystem has no extended attributes\n");
		skip();
	}
	assert_no_layer();
}

static void without_roots_there_is_none(UNUSED void **state)
{
	put_usual_image();
	assert_int_equal(trust_set_roots("", NULL), 0);
	assert_no_layer();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(it_covers_the_image_with_its_like),
		scratch_test(only_missing_mount_points_are_added),
		scratch_test(an_image_without_a_bundle_gets_none),
		scratch_test(a_link_is_never_covered),
		scratch_test(attributes_are_never_covered),
		scratch_test(without_roots_there_is_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
