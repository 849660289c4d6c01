#include "shim/mounts.h"

#include "test/unit/peer.h"

#define POD "/var/lib/kubelet/pods/u-1"
#define CRI "/var/lib/containerd/io.containerd.grpc.v1.cri"

static int classify(const char *type, const char *source, struct mount_shape *shape,
		    struct error *err)
{
	auto_json json_t *plan = json_loads("{\"uid\": \"u-1\", \"volumes\": {"
					    "\"config\": {\"kind\": \"files\"},"
					    "\"work\": {\"kind\": \"disk\"},"
					    "\"tmp\": {\"kind\": \"memory\", \"sizeBytes\": 9},"
					    "\"later\": {\"kind\": \"not known yet\"}}}",
					    0, NULL);
	auto_json json_t *mount =
		json_pack("{ss ss ss}", "destination", "/there", "type", type, "source", source);

	return mount_classify(mount, &(struct mount_owner){ plan, "s1", "c1" }, shape, err);
}

static void what_kubelet_and_cri_make_is_known(UNUSED void **state)
{
	static const struct {
		const char *source;
		enum mount_kind kind;
		const char *name;
	} cases[] = {
		{ POD "/volumes/kubernetes.io~configmap/config", MOUNT_POD_FILES, "config" },
		{ POD "/volumes/kubernetes.io~empty-dir/work", MOUNT_DISK, "work" },
		{ POD "/volumes/kubernetes.io~empty-dir/tmp", MOUNT_MEMORY, "tmp" },
		{ POD "/volume-subpaths/config/main/0", MOUNT_OWN_FILES, "config" },
		{ POD "/etc-hosts", MOUNT_POD_FILES, "etc.hosts" },
		{ POD "/containers/main/5e3f", MOUNT_OWN_FILES, "" },
		{ CRI "/sandboxes/s1/resolv.conf", MOUNT_POD_FILES, "etc.resolv.conf" },
		{ "/run/containerd/io.containerd.grpc.v1.cri/sandboxes/s1/shm", MOUNT_SHM, "" },
		{ CRI "/containers/c1/volumes/77", MOUNT_IMAGE_VOLUME, "" },
	};
	struct mount_shape shape;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(classify("bind", cases[i].source, &shape, NULL), 0);
		assert_int_equal(shape.kind, cases[i].kind);
		assert_string_equal(shape.name, cases[i].name);
	}
	assert_int_equal(classify("proc", "proc", &shape, NULL), 0);
	assert_int_equal(shape.kind, MOUNT_KERNEL);
}

static void everything_else_is_refused_by_name(UNUSED void **state)
{
	static const char *const sources[] = {
		"/etc",
		"/dev/shm",
		POD,
		POD "/plugins/x",
		POD "/volumes/kubernetes.io~csi/claim/mount",
		POD "/volumes/kubernetes.io~secret/unplanned",
		POD "/volumes/kubernetes.io~csi/later",
		POD "/containers/../../../../../etc",
		"/var/lib/kubelet/pods/u-2/etc-hosts",
		"relative/pods/u-1/etc-hosts",
		CRI "/sandboxes/s2/hostname",
		CRI "/containers/c2/volumes/77",
	};
	struct mount_shape shape;
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		assert_int_equal(classify("bind", sources[i], &shape, &err), -EINVAL);
		assert_non_null(strstr(err.message, sources[i]));
	}
	assert_int_equal(classify("ext4", "/dev/sda", &shape, &err), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_kubelet_and_cri_make_is_known),
		cmocka_unit_test(everything_else_is_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
