#include "shim/share_claim.h"

#include "test/unit/agent/scratch.h"

#define PART "root/volume-subpaths/pv/main/0"

static void assert_claim_is(const char *source, bool part, const char *path)
{
	struct stat found, wanted;
	auto_close int fd = -1;

	assert_int_equal(share_claim_open(source, part, &fd, NULL), 0);
	assert_int_equal(fstat(fd, &found), 0);
	assert_int_equal(stat(path, &wanted), 0);
	assert_int_equal(found.st_ino, wanted.st_ino);
}

static void a_subpath_leads_to_its_own_volume_or_to_none(UNUSED void **state)
{
	int fd;

	put_dir("root/volumes/kubernetes.io~empty-dir/pv");
	put_dir("root/volumes/kubernetes.io~csi/other/mount");
	assert_int_equal(share_claim_open(PART, true, &fd, NULL), -ENOENT);

	put_dir("root/volumes/kubernetes.io~nfs/pv");
	assert_claim_is(PART, true, "root/volumes/kubernetes.io~nfs/pv");
	assert_claim_is("root/volume-subpaths/other/main/1", true,
			"root/volumes/kubernetes.io~csi/other/mount");
	assert_claim_is("outside", false, "outside");
	assert_int_equal(share_claim_open("root/elsewhere/pv/main/0", true, &fd, NULL), -ENOENT);
	assert_int_equal(share_claim_open("0", true, &fd, NULL), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(a_subpath_leads_to_its_own_volume_or_to_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
