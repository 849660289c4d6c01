/* A container's volumes from creation to exit, with a guest that fails, stalls and lies. */
#include "shim/volumes.h"

#include "lib/guest.h"
#include "shim/pod.h"
#include "shim/termination.h"
#include "test/unit/shim/file_agent.h"

#define HOME "kubelet/pods/u-1"
#define CONFIG HOME "/volumes/kubernetes.io~configmap/config"
#define WORK HOME "/volumes/kubernetes.io~empty-dir/work"
#define LOG HOME "/containers/main/1"
#define GUEST_CONFIG "root" GUEST_FILES "/volume@config"
#define GUEST_LOG "root" GUEST_FILES "/c1/0"

static struct fixture {
	struct pod pod;
	struct volumes *volumes;
	struct batch batch;
	Grpc__CreateContainerRequest *request;
	bool done;
	struct error failure;
} f;

static int set_up(void **state)
{
	int r = agent_start(state);

	f = (struct fixture){ .pod = { .id = "s1", .guest = agent.guest } };
	f.pod.plan = json_pack("{ss s{s{ss} s{ss si} s{ss si}}}", "uid", "u-1", "volumes", "config",
			       "kind", "files", "work", "kind", "disk", "sizeBytes", 4096, "unused",
			       "kind", "disk", "sizeBytes", 1);
	f.volumes = volumes_new(&f.pod);
	put_dir(CONFIG);
	put_dir(WORK);
	put_dir(HOME "/containers/main");
	put_file(CONFIG "/key", "first", 0644);
	put_file(LOG, "", 0666);
	return r;
}

static int tear_down(void **state)
{
	batch_cancel(&f.batch);
	volumes_free(f.volumes);
	message_free(f.request);
	json_decref(f.pod.plan);
	return agent_stop(state);
}

static void on_copied(UNUSED void *ctx, const struct error *failure)
{
	f.done = true;
	f.failure = failure ? *failure : (struct error){ 0 };
}

static json_t *bind_of(const char *source)
{
	return json_pack("{ss ss ss++}", "destination", "/there", "type", "bind", "source",
			 scratch_path, "/", source);
}

/* A container with its termination log and one more mount. */
static int begin(const char *id, const char *source)
{
	auto_json json_t *config = json_pack("{s[oo]}", "mounts", bind_of(LOG), bind_of(source));
	int r;

	message_free(f.request);
	f.request = message_unpack(&grpc__create_container_request__descriptor, SPAN("", 0));
	f.request->container_id = strdup(id);
	f.batch = (struct batch){ .guest = agent.guest, .done = on_copied };
	f.done = false;
	r = volumes_translate(f.volumes, config, NULL, f.request, &f.batch, &f.failure);
	if (r == 0)
		batch_close(&f.batch);
	return r;
}

static int create(const char *id, const char *source)
{
	assert_int_equal(begin(id, source), 0);
	run_until(f.done);
	return -f.failure.code;
}

static bool the_key(const char *path)
{
	return strstr(path, "/key") != NULL;
}

static void a_failed_creation_leaves_nothing_marked_as_copied(UNUSED void **state)
{
	agent.refuses = the_key;
	assert_int_equal(create("c1", CONFIG), -EIO);
	assert_non_null(strstr(f.failure.message, "refused"));
	volumes_release(f.volumes, "c1");

	agent.refuses = NULL;
	assert_int_equal(create("c2", CONFIG), 0);
	assert_content(GUEST_CONFIG "/key", "first");
	assert_int_equal(mode_of("root" GUEST_FILES "/c1"), 0);
}

static void a_creation_can_be_abandoned_while_it_waits(UNUSED void **state)
{
	agent.stalled = true;
	assert_int_equal(begin("c1", CONFIG), 0);
	run_a_while();
	batch_cancel(&f.batch);
	volumes_release(f.volumes, "c1");
	agent_resume();
	run_a_while();
	assert_false(f.done);

	put_file(CONFIG "/key", "second", 0644);
	assert_int_equal(create("c2", CONFIG), 0);
	assert_content(GUEST_CONFIG "/key", "second");
}

static void a_volume_follows_the_node_between_containers(UNUSED void **state)
{
	assert_int_equal(create("c1", CONFIG), 0);
	volumes_release(f.volumes, "c1");
	assert_int_equal(rename(CONFIG "/key", CONFIG "/moved"), 0);
	run_until(mode_of(GUEST_CONFIG "/key") == 0);
	assert_content(GUEST_CONFIG "/moved", "first");
}

static void nothing_is_copied_beside_an_imitation(UNUSED void **state)
{
	put_dir("outside/pods/u-1");
	put_file("outside/pods/u-1/etc-hosts", "the node's", 0644);
	assert_int_equal(begin("c1", "outside/pods/u-1/etc-hosts"), -EINVAL);
	run_a_while();
	assert_int_equal(agent.calls, 0);
}

static void every_container_brings_the_limited_volumes(UNUSED void **state)
{
	assert_int_equal(create("c1", CONFIG), 0);
	assert_int_equal(f.request->n_storages, 1);
	assert_string_equal(f.request->storages[0]->mount_point, GUEST_DISK "/volumes/work");
	assert_string_equal(f.request->storages[0]->options[1], "size=4096");
}

static void a_subpath_must_be_in_its_volume(UNUSED void **state)
{
	put_dir(HOME "/volume-subpaths/work/main/0");
	assert_int_equal(begin("c1", HOME "/volume-subpaths/work/main/0"), -EINVAL);
	assert_non_null(strstr(f.failure.message, "is no directory of the emptyDir work"));
	volumes_release(f.volumes, "c1");

	for (int i = 0; i < 5000; i++) {
		auto_free char *path = text_format(WORK "/%d", i);

		assert_int_equal(link(LOG, path), 0);
	}
	assert_int_equal(begin("c1", HOME "/volume-subpaths/work/main/0"), -EFBIG);
}

static void on_collected(UNUSED void *ctx)
{
	f.done = true;
}

static void collect(void)
{
	f.done = false;
	volumes_collect(f.volumes, "c1", on_collected, &f);
	run_until(f.done);
}

static void a_message_is_the_end_of_the_guests_file(UNUSED void **state)
{
	auto_free char *message = text_format("%*s", 3 * TERMINATION_MAX_BYTES, "last words");

	assert_int_equal(create("c1", CONFIG), 0);
	put_file(GUEST_LOG, message, 0666);
	agent.like_kata = true;
	collect();
	agent.like_kata = false;
	agent.read_extra = 1;
	collect();
	assert_content(LOG, "");

	agent.read_extra = 0;
	collect();
	assert_content(LOG, message + 2 * (size_t)TERMINATION_MAX_BYTES);
}

static void a_message_goes_only_into_kubelets_file(UNUSED void **state)
{
	assert_int_equal(create("c1", CONFIG), 0);
	put_file(GUEST_LOG, "message", 0666);
	assert_int_equal(unlink(LOG), 0);
	collect();
	assert_int_equal(mode_of(LOG), 0);

	put_file("outside/file", "kept", 0666);
	put_link(LOG, "../../../../../outside/file");
	collect();
	assert_content(LOG, "kept");
}

static void a_silent_guest_does_not_hold_an_exit_back(UNUSED void **state)
{
	assert_int_equal(create("c1", CONFIG), 0);
	agent.stalled = true;
	collect();

	f.done = false;
	volumes_collect(f.volumes, "c1", on_collected, &f);
	run_a_while();
	volumes_cancel(f.volumes, &f);
	agent_resume();
	run_a_while();
	assert_false(f.done);
}

#define volumes_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		volumes_test(a_failed_creation_leaves_nothing_marked_as_copied),
		volumes_test(a_creation_can_be_abandoned_while_it_waits),
		volumes_test(a_volume_follows_the_node_between_containers),
		volumes_test(nothing_is_copied_beside_an_imitation),
		volumes_test(every_container_brings_the_limited_volumes),
		volumes_test(a_subpath_must_be_in_its_volume),
		volumes_test(a_message_is_the_end_of_the_guests_file),
		volumes_test(a_message_goes_only_into_kubelets_file),
		volumes_test(a_silent_guest_does_not_hold_an_exit_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
